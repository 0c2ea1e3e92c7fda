"""pneumoct demo"""

from pathlib import Path

from pneumoct.cli import options
from pneumoct.cli.analyze import show_analysis
from pneumoct.cli.terminal import figure, say, show_table, tell


def demo(
    output: options.Output = Path("pneumoct-demo"), overwrite: options.Overwrite = False
) -> None:
    """Analyse the bundled chest, into which simulated opacities are painted."""
    from pneumoct.demo.simulation import run_demo
    from pneumoct.report.result_folder import result_folder, write_result
    from pneumoct.report.scan_page import READING_ORDER

    result_folder(output, overwrite=overwrite).check()
    tell("Painting simulated opacities into the sample chest, and analysing it")
    run = run_demo()
    write_result(run.measured, output, overwrite=overwrite)
    show_analysis(run.measured, output)
    say(
        "\nPainted against measured (simulated; this shows the workings, not accuracy)",
        style="bold",
    )
    lobes = [
        (lobe.title_text, run.painted.lobes[lobe.key], run.measured.lobes[lobe.key])
        for lobe in READING_ORDER
    ]
    rows = [
        (name, figure(a.opacity_percent), figure(b.opacity_percent), a.score, b.score)
        for name, a, b in lobes
    ]
    both = (run.painted, run.measured)
    rows.append(
        (
            "Both lungs",
            *(figure(r.lungs.opacity_percent) for r in both),
            *(r.severity.score for r in both),
        )
    )  # type: ignore[arg-type]
    show_table(("Lobe", "Painted %", "Measured %", "Painted points", "Measured points"), rows)
