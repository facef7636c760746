"""Runs rdma-core's own tests, as Debian's python3-pyverbs ships them, in the current directory.

Prints a line for each: its name, `pass`, `skip` or `fail`, and the reason for a skip.
"""

import gzip
import random
import sys
import unittest
from pathlib import Path

SOURCE = Path("/usr/share/doc/rdma-core/tests")
OTHER_VENDORS = ("test_mlx5", "test_efa", "test_cuda")


def unpack(package: Path) -> list[str]:
    """Copies the suite, and returns the modules that are for any device."""
    package.mkdir()
    for file in SOURCE.glob("*.py*"):
        text = file.read_bytes()
        (package / file.name.removesuffix(".gz")).write_bytes(gzip.decompress(text) if file.suffix == ".gz" else text)
    names = sorted(file.stem for file in package.glob("test_*.py"))
    return [f"{package.name}.{name}" for name in names if not name.startswith(OTHER_VENDORS)]


def cases(suite: unittest.TestSuite | unittest.TestCase) -> list[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        return [suite]
    return [case for part in suite for case in cases(part)]


def main() -> None:
    package = Path("tests").absolute()
    modules = unpack(package)
    sys.path[:0] = [str(package), str(package.parent)]
    # The suite reads its options once, from the command line.
    __import__("args_parser").parser.parse_args()
    for module in modules:
        for case in cases(unittest.defaultTestLoader.loadTestsFromName(module)):
            # The suite draws sizes and PSNs, and a few sizes break its own arithmetic.
            random.seed(case.id())
            result = unittest.TestResult()
            unittest.TestSuite([case]).run(result)
            for _, trace in result.errors + result.failures:
                print(trace, file=sys.stderr)
            reason = " ".join(result.skipped[0][1].split()) if result.skipped else ""
            verdict = "fail" if not result.wasSuccessful() else "skip" if result.skipped else "pass"
            print(case.id().removeprefix("tests."), verdict, reason, sep="\t", flush=True)


if __name__ == "__main__":
    main()
