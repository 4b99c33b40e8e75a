"""Runs each entry of PyTorch's operator database on the card, forward and backward. It is a script to rehearse.

Prints a line of JSON for each entry. Arguments, if any, are the names of the entries to run.
"""

import itertools
import json
import os
import signal
import sys
import traceback
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

SAMPLES, SECONDS = 6, 60


def run(op):
    has_backward = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cuda")
    # Without gradients the inputs have known values. With them, the inputs count as computed.
    for requires_grad in {False, has_backward}:
        samples = list(itertools.islice(op.sample_inputs("cuda", torch.float32, requires_grad=requires_grad), 200))
        for sample in samples[:: -(-len(samples) // SAMPLES) or 1]:
            result = sample.output_process_fn_grad(op(sample.input, *sample.args, **sample.kwargs))
            outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
            if outputs:
                torch.autograd.backward(outputs, [output.detach().clone() for output in outputs])


def work(ops, pipe):
    # A refusal becomes an exception, and so ends one entry and not the rehearsal.
    sys.modules["_memfit._rehearsal.settings"].FOLDER = ""
    for op in ops:
        signal.alarm(SECONDS)
        try:
            run(op)
            error = None
        except Exception as raised:
            error = repr(raised)[:300]
            if sys.argv[1:]:
                traceback.print_exc()
        print(json.dumps(error), file=pipe, flush=True)
    os._exit(0)


def main():
    warnings.simplefilter("ignore")
    ops = [op for op in op_db if torch.float32 in op.supported_dtypes("cuda")]
    ops = [op for op in ops if op.full_name in sys.argv[1:] or not sys.argv[1:]]
    # The null GPU survives a fork. So a crash costs one entry, and a new child goes on from the next.
    torch.cuda._is_in_bad_fork = lambda: False
    while ops:
        reader, writer = os.pipe()
        if os.fork() == 0:
            work(ops, os.fdopen(writer, "w"))
        os.close(writer)
        for line in os.fdopen(reader):
            print(json.dumps({"op": ops.pop(0).full_name, "error": json.loads(line)}), flush=True)
        if status := os.waitstatus_to_exitcode(os.wait()[1]):
            print(json.dumps({"op": ops.pop(0).full_name, "error": f"exit status {status}"}), flush=True)
    print("The sweep is complete", flush=True)


main()
