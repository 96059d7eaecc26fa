"""gpukm predict"""

from gpukm.cli import data as options
from gpukm.cli.memory import working_memory
from gpukm.cli.options import Device, Quiet
from gpukm.cli.output import printable


@options.reads_data
def predict(
    model: options.ModelFile,
    data: options.Data,
    output: options.Output,
    *,
    reading: options.Reading,
    per_file: options.PerFile = False,
    memory_limit: options.MemoryLimit = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Label the rows of DATA with MODEL's nearest centres."""
    from gpukm.io.labelling import block_rows, labelled_blocks
    from gpukm.io.labels import LabelFiles
    from gpukm.io.model import read_model
    from gpukm.io.runs import Run

    saved = read_model(model)
    dataset, inputs = options.open_for(saved, model, data, reading)
    files = LabelFiles(dataset, per_file, always_array=False)
    run = Run(output, "predict", files.names, inputs)
    options.say_columns(dataset, quiet)
    size = block_rows(dataset.d, working_memory(memory_limit, dataset))
    with run:
        blocks = labelled_blocks(dataset, saved, device, size, with_distances=files.is_table)
        counts, dropped = files.write(run, blocks)
        run.finish(
            {"model": printable(model.absolute()), **options.file_facts(dataset, counts, dropped)}
        )
    if not quiet:
        print(f"labelled {sum(counts) - dropped:,} rows")
        options.say_dropped(dropped)
        options.say_outputs(run)
