"""What a run costs before it does any work: `python -m perf.startup --json --against COMMIT`.

Each case is a whole `clawtree` command, with its bytecode compiled. Its CPU time is the kernel's count over the whole
process tree, with the processes that have ended. `--against` runs that commit's code on the same cases, in turns.

    train             a random 2-layer Llama on `shell:train`, until step 1 has ended
    train_dashboard   the same, with Ray's dashboard, which is on by default
    eval              8 tasks of `shell:heldout` on a scripted endpoint
    finished          `train` again, of the run that `train` has finished
"""
