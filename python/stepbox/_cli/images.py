"""Saving the pictures that steps make."""

import itertools
import os

from stepbox._cli.terminal import Screen


class ImageFolder:
    """Saves PNG files as figure-1.png and so on, and never replaces a file."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder or ""
        self._numbers = itertools.count(1)
        if folder:
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError as error:
                raise ValueError(f"cannot save images in {folder}: {error.strerror}") from None

    def save(self, images: list[bytes], screen: Screen) -> None:
        for png in images:
            try:
                screen.remark(f"Saved an image as {self._write(png)}")
            except OSError as error:
                screen.remark(f"Warning: an image was not saved ({error}). Use --images FOLDER.")

    def _write(self, png: bytes) -> str:
        while True:
            path = os.path.join(self._folder, f"figure-{next(self._numbers)}.png")
            try:
                with open(path, "xb") as file:
                    file.write(png)
            except FileExistsError:
                continue
            return path
