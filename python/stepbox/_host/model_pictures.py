"""Which of a step's pictures a model is sent."""

from stepbox._model.result import Result
from stepbox._values.model_pictures import MAX_COUNT, fits


def pictures_for_model(result: Result, *, images: bool) -> tuple[list[bytes], str]:
    """The pictures, and a sentence about those that the model does not get."""
    if not result.images:
        return [], ""
    if not images:
        return [], "Images are not shown to you."
    pairs = zip(result.outputs, result._output_notes, strict=False)
    pngs = [note.small_png or output.get("image/png") for output, note in pairs]
    first = ([png for png in pngs if png] or result.images)[:MAX_COUNT]
    shown = [png for png in first if fits(png)]
    remarks = []
    if len(result.images) > MAX_COUNT:
        remarks.append(f"You see only {MAX_COUNT} images of a step, the first ones.")
    if lost := len(first) - len(shown):
        remarks.append(f"Images that are broken or too large are not shown to you ({lost}).")
    return shown, " ".join(remarks)
