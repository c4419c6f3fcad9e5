"""Fitted models as ONNX files, which score raw columns without ite_nets or torch."""

from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ite_nets.errors import InputError
from ite_nets.files import replacing

if TYPE_CHECKING:
    from ite_nets.estimator import Estimator


def export_onnx(model: "Estimator", path: str | PathLike[str]) -> None:
    """Write a fitted network model or `auto`, with its column encoding. See docs/serving.md.

    The file is written atomically, and only if onnxruntime agrees with the model on made-up rows.
    """
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError(
            "Exporting needs onnx and onnxruntime: pip install '.[onnx]' in the checkout"
        )
    from ite_nets.serving.model import build_model, check_agreement

    content = build_model(model).SerializeToString()
    check_agreement(model, content)
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(content)
