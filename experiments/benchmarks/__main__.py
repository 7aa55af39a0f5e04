"""Times every feature, through the library and the command line, small and large.

    python experiments/benchmarks [PATTERN] [--slow] [--list]

Prints a Markdown table for each topic. Each case runs in a process of its own, in an empty
temporary folder; set TMPDIR to measure another disk. Its time is the median call after a first one
that is not counted, and its memory is that process's peak. Cases need the `dev` extra, and those
with a peer the `peers` extra. G and S need the `lightning` extra, in an environment without quimb.
The exit status is 1 if a case failed.
"""

import argparse
import re
import sys

import runner


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression, sought in 'TOPIC: CASE'"
    )
    parser.add_argument("--slow", action="store_true", help="add the cases that take minutes")
    parser.add_argument("--list", action="store_true", help="name the cases and run none")
    options = parser.parse_args()
    selected = [
        case
        for case in runner.all_cases()
        if re.search(options.pattern, case.name) and (options.slow or not case.is_slow)
    ]
    if not selected:
        parser.error(f"No case matches {options.pattern!r}. See --list, and add --slow.")
    if options.list:
        print(*(case.name for case in selected), sep="\n")
    elif not runner.print_tables(selected):
        sys.exit(1)


if __name__ == "__main__":
    main()
