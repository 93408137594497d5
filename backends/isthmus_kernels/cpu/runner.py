"""The one dispatcher: it runs a plan's kernels on whichever threads call `work`.

Those are the host framework's own threads, so there is no second pool to compete with, the user's thread
settings hold, and Numba's threading layers are never started. Threads draw tickets in order, each good for
one task of a stage, and a stage waits only for earlier ones. So any number of threads finishes, with the
same bits. A thread prefers the same share of the rows in every stage, which is then in its own cache.
"""

from typing import Any

from numba import types

from isthmus_kernels.cpu.compiler import OK, Kernel, Words, inline
from isthmus_kernels.cpu.memory import at, call, fetch, fetch_add, stack_words, words_at

TILE = 96
"""Rows that pass through all of a stage's kernels before the next do, so that they stay in cache."""
MOST_ARGUMENTS = 15

# Code is a vector of words: this header, then tables of stages, calls and arguments, then constants.
TASKS, WORKERS, STAGES, CALLS, ARGUMENTS, HEADER = range(6)
# A stage is kernels that run tile by tile over the same rows. It starts when `AFTER` tasks are done.
FIRST_TASK, END_TASK, AFTER, ROWS, TASK_ROWS, FIRST_CALL, END_CALL, STAGE_WORDS = range(8)
FUNCTION, FIRST_ARGUMENT, END_ARGUMENT, CALL_WORDS = range(4)
# An argument is a base address plus a constant, and so much for each row, task and worker before it.
BASE, CONSTANT, PER_ROW, PER_TASK, PER_WORKER, ARGUMENT_WORDS = range(6)
# A job is counters, its number of tasks, the address of a zeroed word for each, a word for the host's own
# use, and base addresses: zero, the code's, then those of the buffers.
CLAIMED, DONE, STATUS, HOLDERS, TOTAL, TAKEN, HOST, BASES = range(8)
ZERO, CODE, BUFFERS = range(3)

_sched_yield = types.ExternalFunction("sched_yield", types.int32())


@inline
def _run_task(code: Any, stage: Any, bases: Any, task: int, worker: int) -> int:
    words = stack_words(MOST_ARGUMENTS)
    start = task * stage[TASK_ROWS]
    stop = min(start + stage[TASK_ROWS], stage[ROWS])
    # A task with no rows still runs once, to clear its shares.
    for row in range(start, max(stop, start + 1), TILE):
        words[0], words[1] = min(stop - row, TILE), row == start
        for index in range(stage[FIRST_CALL], stage[END_CALL]):
            entry = at(code, code[CALLS] + index * CALL_WORDS)
            for place in range(entry[END_ARGUMENT] - entry[FIRST_ARGUMENT]):
                a = at(code, code[ARGUMENTS] + (entry[FIRST_ARGUMENT] + place) * ARGUMENT_WORDS)
                moved = row * a[PER_ROW] + task * a[PER_TASK] + worker * a[PER_WORKER]
                words[2 + place] = bases[a[BASE]] + a[CONSTANT] + moved
            status = call(entry[FUNCTION], words, MOST_ARGUMENTS)
            if status != OK:
                return status
    return OK


@inline
def wait_for(job: Any, tasks: int) -> None:
    spins = 0
    while fetch(job, DONE) < tasks:
        spins += 1
        if spins > 20_000:  # The thread that we wait for may need this core.
            _sched_yield()


@inline
def take_tasks(job: Any, worker: int) -> None:
    """Work until no task is unclaimed. A thread that comes too late touches nothing but the job."""
    code, taken, index, task = words_at(job[BASES + CODE]), words_at(job[TAKEN]), 0, -1
    ticket = fetch_add(job, CLAIMED, 1)
    while ticket < job[TOTAL]:
        while ticket >= code[code[STAGES] + index * STAGE_WORDS + END_TASK]:
            index += 1
        stage = at(code, code[STAGES] + index * STAGE_WORDS)
        start, stop = stage[FIRST_TASK], stage[END_TASK]
        if task < start:
            task = start + worker * (stop - start) // code[WORKERS]
        while fetch(taken, task) or fetch_add(taken, task, 1):
            task = task + 1 if task + 1 < stop else start
        wait_for(job, stage[AFTER])
        if fetch(job, STATUS) == OK:
            fetch_add(job, STATUS, _run_task(code, stage, at(job, BASES), task - start, worker))
        fetch_add(job, DONE, 1)
        ticket = fetch_add(job, CLAIMED, 1)


@Kernel
def work(job: Words) -> int:
    """What each thread of an OpenMP team runs. The host's word is the address of `omp_get_thread_num`."""
    take_tasks(job, call(job[HOST], job, 0) & 0xFFFFFFFF)
    return OK
