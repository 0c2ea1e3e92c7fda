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
    from pneumoct.report.diagram import READING_ORDER
    from pneumoct.report.result_folder import result_folder, write_result

    result_folder(output, overwrite=overwrite).check()
    tell("Painting simulated opacities into the sample chest, and analysing it")
    run = run_demo()
    write_result(run.measured, output, overwrite=overwrite)
    show_analysis(run.measured, output)
    say(
        "\nPainted against measured (simulated; this shows the workings, not accuracy)",
        style="bold",
    )
    columns = [
        [
            *((each.lobes[lobe.key], each.lobes[lobe.key].score) for lobe in READING_ORDER),
            (each.lungs, each.severity.score),
        ]
        for each in (run.painted, run.measured)
    ]
    names = (*(lobe.title_text for lobe in READING_ORDER), "Both lungs")
    rows = (
        (name, figure(painted.opacity_percent), figure(measured.opacity_percent), due, given)
        for name, (painted, due), (measured, given) in zip(names, *columns, strict=True)
    )
    show_table(("Lobe", "Painted %", "Measured %", "Painted points", "Measured points"), rows)
