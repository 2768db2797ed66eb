from napari_mshan.cli.app import app

app(prog_name="mshan")
