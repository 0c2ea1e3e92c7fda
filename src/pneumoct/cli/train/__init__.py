"""pneumoct train"""

import typer

from pneumoct.cli.train import images, masks, radiomics

app = typer.Typer(no_args_is_help=True, help="Train a model on your own data.")
for command in (
    masks.segmentation,
    masks.lobes,
    radiomics.radiomics,
    images.mip_capsule,
    images.slice_ensemble,
):
    app.command()(command)
