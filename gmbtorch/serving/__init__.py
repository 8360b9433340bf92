"""Write models as ONNX files. This package is imported on the first export, and not before."""

from importlib.util import find_spec

if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
    raise ImportError(f"exporting needs {', '.join(missing)}: install gmbtorch with its onnx extra")
