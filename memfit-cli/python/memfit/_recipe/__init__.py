"""The recipe: a job's fields as PyTorch code. It is memfit's one definition of a job.

`memfit estimate` records it on the null GPU for a model that is not described. The estimator's reference rows come
from it too. A model is made from its configs alone, so no weights are read.

    calibration             runs a few jobs on a real card
    server                  takes memfit's questions, and answers each in a process of its own
    run                     chooses the library, and runs the job
    loops, pipelines        train, infer and generate: with one network, and with a diffusers pipeline
    losses, inputs, media   what a network reads, and what it is trained towards
    models, weights         make a network, adapt it, and put it on the card
    trace, job              the allocator's requests, and the fields
"""
