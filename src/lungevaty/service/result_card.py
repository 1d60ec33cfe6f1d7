"""A result in words, and as one picture that any PACS viewer can show."""

import textwrap

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from lungevaty.core.prediction import Prediction, Refusal, as_percent

RESEARCH_USE = "For research use only. Not for diagnosis or patient care."
WIDTH, MARGIN, LINE_HEIGHT, LINE_LENGTH = 900, 24, 26, 92
WHITE, AMBER = (255, 255, 255), (255, 196, 64)


def notes(result: Prediction | Refusal) -> list[str]:
    """Return the sentences that go with a result."""
    if isinstance(result, Refusal):
        return [RESEARCH_USE, f"Not scored ({result.reason}): {result.message}"]
    made_by = result.provenance
    return [
        RESEARCH_USE,
        *([] if result.risks else ["The model is not calibrated: its scores rank scans, and are not probabilities."]),
        *(warning.explanation for warning in result.warnings),
        f"Model {made_by.model_hash}, segmenter {made_by.segmenter}, {made_by.precision}, version {made_by.version}.",
    ]


def draw_card(result: Prediction | Refusal, picture: NDArray[np.uint8] | None) -> NDArray[np.uint8]:
    """Return RGB pixels: a heading, the yearly values, the picture and the notes."""
    sentences = notes(result) + ([] if picture is None else ["Colour shows attention, which is not a diagnosis."])
    lines = [line for sentence in sentences for line in textwrap.wrap(sentence, LINE_LENGTH)]
    inset = None if picture is None else ImageOps.contain(Image.fromarray(picture), (WIDTH - 2 * MARGIN, 600))
    top_of_inset = 84 if isinstance(result, Refusal) else 160
    top_of_notes = top_of_inset + (inset.height + MARGIN if inset else 0)
    card = Image.new("RGB", (WIDTH, top_of_notes + LINE_HEIGHT * len(lines) + MARGIN))
    pen = ImageDraw.Draw(card)

    def write(left: int, top: int, text: str, size: int, colour: tuple[int, int, int] = WHITE) -> None:
        pen.text((MARGIN + left, top), text, colour, ImageFont.load_default(size))

    if isinstance(result, Refusal):
        write(0, MARGIN, "LungEvaty: not scored", 30, AMBER)
    else:
        write(0, MARGIN, f"LungEvaty: {'lung cancer risk' if result.risks else 'uncalibrated score'}", 30)
        for index, value in enumerate(result.risks or result.scores):
            shown = as_percent(value) if result.risks else f"{value:.4f}"
            write(144 * index, 80, f"by year {index + 1}", 18)
            write(144 * index, 104, shown, 30)
    if inset:
        card.paste(inset, ((WIDTH - inset.width) // 2, top_of_inset))
    for index, line in enumerate(lines):
        write(0, top_of_notes + LINE_HEIGHT * index, line, 18, WHITE if index else AMBER)
    return np.asarray(card)
