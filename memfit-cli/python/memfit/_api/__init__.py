"""The Python API. It turns keywords into flags and answers into objects, and leaves all else to the command.

commands, tracking, retrying   what people call
magic                          `%%memfit`
subjects, networks, trainers   models, configs and trainers that are objects, as files and flags
results, flags                 the types
program, progress              run the command, and show what it says meanwhile
"""

from .commands import diagnose, estimate, is_oom, probe, rehearse, search
from .program import Error
from .results import Diagnosis, Estimate, Machine, Rehearsal, Run, Search
from .retrying import retry
from .tracking import track

__all__ = [
    "Diagnosis",
    "Error",
    "Estimate",
    "Machine",
    "Rehearsal",
    "Run",
    "Search",
    "diagnose",
    "estimate",
    "is_oom",
    "probe",
    "rehearse",
    "retry",
    "search",
    "track",
]
