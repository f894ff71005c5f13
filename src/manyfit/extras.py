"""Optional libraries, imported when they are first needed."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        needed = module.partition(".")[0]
        raise ModuleNotFoundError(
            f'this needs {needed}; in the manyfit checkout, run: pip install ".[{extra}]"'
        ) from error
