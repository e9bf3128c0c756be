"""Compares runs, as a page of tables, curves, heat maps and flags, or as a CSV or LaTeX table.

    rma2-report runs/ycb runs/ycb_blind --out=report.html

Each argument is a run, a folder of runs, or a pretrained name. Seeds of one experiment are pooled.
"""

from rma2_jax.bin.cli import Command
from rma2_jax.reporting import page


def main() -> None:
    """Runs `rma2-report`."""
    command = Command(__doc__, simulates=False, arguments=True)
    command.add_path("out", "The file to write: .html, .csv or .tex. Required.")
    command.run(lambda: page.write(command.arguments, command.output("out", *page.SUFFIXES)))


if __name__ == "__main__":
    main()
