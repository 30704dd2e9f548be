"""Run the benchmarks: ``python -m benchmarks [NAME...]``. Each writes JSON, and some a plot, to ``--out``."""

import argparse
import importlib
import inspect
import json
import os
import platform
from pathlib import Path

NAMES = sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef run(" in path.read_text()
)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--corpus", type=Path, help="your own manifest or corpus, for those that take one")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, only to see that everything runs")
    parser.add_argument("--out", type=Path, default=Path("results"))
    given = parser.parse_args(arguments)
    if unknown := set(given.names) - set(NAMES):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    import torch

    machine = {"system": platform.platform(), "torch": torch.__version__, "threads": torch.get_num_threads()}
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.names or NAMES:
        module = importlib.import_module(f"benchmarks.{name}")
        wanted = inspect.signature(module.run).parameters
        print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
        rows = module.run(**{name: getattr(given, name) for name in wanted})
        for row in rows:
            cells = (
                f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
                for key, value in row.items()
            )
            print(" ", "  ".join(cells).removeprefix("case="), flush=True)
        (given.out / f"{name}.json").write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
        if hasattr(module, "plot"):
            module.plot(rows, given.out / f"{name}.png")


if __name__ == "__main__":
    # They hold numpy's BLAS to old kernels, which would slow the peers that use it.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    main()
