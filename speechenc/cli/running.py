"""What the commands that take audio do alike: one input calls `Model`, and a corpus its runner."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from speechenc.api import Model
from speechenc.cli.flags import ProcessOptions
from speechenc.cli.live import suited_to_outputs
from speechenc.cli.messages import show_notes
from speechenc.cli.monitor import Monitor
from speechenc.corpus.calls import run_job
from speechenc.corpus.plan import Output, Plan, plan_run
from speechenc.errors import UsageError
from speechenc.options import Encode, Request, Task, Vad, field_names, options_from
from speechenc.output.fan_out import fan_out
from speechenc.output.plot import check_can_plot
from speechenc.output.saving import save_result
from speechenc.pipeline.images import is_image

_BINARY = ("npy", "npz", "safetensors")


def run_command(task: type[Task], values: dict[str, Any], also_reads: Sequence[str] = ()) -> int:
    """Returns the exit status. Wrong usage is found before a model loads."""
    process, own = options_from(values, ProcessOptions), field_names(ProcessOptions)
    show_notes(process.quiet)
    monitor = Monitor(process)
    others = {name: value for name, value in values.items() if name not in own}
    plan = plan_run(
        Request.of(task, **others, stop=monitor.stop, watch=monitor.advance), also_reads
    )
    _check_display(plan, process)
    plan.check_outputs([process.plot])
    if plan.destination.is_on_screen:
        shown, *rest = plan.outputs
        plan = replace(plan, outputs=[_for_reading(shown, plan.request), *rest])
    plan = suited_to_outputs(plan)
    with monitor.showing(plan):
        if len(plan.jobs) != 1 or any(each.is_corpus or each.is_recorded for each in plan.outputs):
            from speechenc.corpus.run import CorpusRun

            monitor.summary = CorpusRun(plan, monitor).run()
        else:
            _run_one(plan, monitor)
    return monitor.status


def _run_one(plan: Plan, monitor: Monitor) -> None:
    request, [job] = plan.request, plan.jobs
    with Model(request.model, request.load) as model:
        pieces = run_job(model, job.path, job, request.task)
        monitor.began(1, [model], in_turn=True)
        savers = [
            partial(save_result, output.destination, output.write, job.id, job.path)
            for output in plan.outputs
        ]
        with model.stopwatch.stage("output"):
            fan_out(savers, monitor.following(job, pieces))


def _for_reading(output: Output, request: Request) -> Output:
    """What a terminal shows, unless its format is asked for."""
    is_asked_for = output.destination.format in request.run.formats or request.formatting.words
    if is_asked_for or isinstance(request.task, Vad):
        return output
    if isinstance(request.task, Encode):
        from speechenc.cli.preview import write_preview

        return replace(output, write=write_preview, is_preview=True)
    from speechenc.cli.screen import write_screen

    return replace(output, write=write_screen, is_preview=True)


def _check_display(plan: Plan, process: ProcessOptions) -> None:
    if plan.destination.is_on_screen and plan.destination.format in _BINARY:
        raise UsageError(f"{plan.destination.format} is binary; give -o, or redirect the output")
    if process.plot:
        check_can_plot(process.plot)
        if len(plan.jobs) != 1 or plan.jobs[0].voices or plan.request.run.scheduler:
            raise UsageError("--plot draws one result; give one input and one channel")
        if is_image(plan.jobs[0].path):
            raise UsageError(f"{plan.jobs[0].path}: --plot draws audio, not an image")
