"""Optional libraries, imported when they are first needed."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        cure = f'in the manyfit checkout, run: pip install ".[{extra}]"'
        raise ModuleNotFoundError(f"this needs {module.partition('.')[0]}; {cure}") from error
