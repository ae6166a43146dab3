"""What a command's outputs mean for live input: whether lines, and drafts, are of any use."""

from dataclasses import replace

from speechenc.corpus.plan import Plan
from speechenc.errors import UsageError
from speechenc.output.following import LINE_FORMATS


def suited_to_outputs(plan: Plan) -> Plan:
    """The plan, with drafts for a terminal, and with no cuts for what is only read whole."""
    task, outputs = plan.request.task, plan.outputs
    followed = [each for each in outputs if not each.is_recorded]
    formats = {each.destination.format for each in followed}
    is_shown = any(each.is_preview for each in outputs) and "partial" not in task.lacks
    is_alone = len(plan.jobs) == 1 and len(followed) == len(outputs)
    if task.partial and not (is_alone and (is_shown or "jsonl" in formats)):
        raise UsageError("--partial is for one input, and a terminal or `-f jsonl` but no folder")
    if not is_alone or task.live is False or task.chunk == 0:
        return plan
    if is_shown and "jsonl" not in formats:
        task = replace(task, partial=True)
    elif task.live is None and formats.isdisjoint(LINE_FORMATS):
        task = replace(task, live=False)
    return replace(plan, request=replace(plan.request, task=task))
