"""`pyramatch train`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from pyramatch.cli.dataset_options import add_dataset_options, print_dataset_summary
from pyramatch.cli.options import (
    DEFAULT_METHOD_HELP,
    DataArgument,
    DeviceOption,
    JobsOption,
    ReferencesOption,
    SchedulerOption,
    SeedOption,
    SetOption,
    StrictOption,
)
from pyramatch.cli.signals import handle_sigint
from pyramatch.config.presets import get_default_method
from pyramatch.datasets.options import DatasetOptions
from pyramatch.storage.atomic_write import check_writable
lazy from pyramatch._runtime.context import use_execution_context
lazy from pyramatch.cli.output.training import (
    format_method_arguments,
    print_next_steps,
    print_training_result,
    warn_of_too_few_groups,
)
lazy from pyramatch.config.overrides import parse_overrides
lazy from pyramatch.datasets.dataset import read_dataset
lazy from pyramatch.persistence.model_file import save_model
lazy from pyramatch.training.context import TrainingContext, TrainingData
lazy from pyramatch.training.train import train


@add_dataset_options
def train_model(
    data_path: DataArgument,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    method: Annotated[
        str | None, Option(metavar="M", help=f"See `pyramatch methods`.  {DEFAULT_METHOD_HELP}")
    ] = None,
    assignments: SetOption = None,
    references_path: ReferencesOption = None,
    n_jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "cpu",
    seed: SeedOption = 0,
    strict: StrictOption = False,
    *,
    dataset_options: DatasetOptions,
) -> None:
    """Train a classifier and save it."""
    start_time = time.perf_counter()
    method = method or get_default_method(has_references=references_path is not None)
    overrides = parse_overrides(assignments or [])
    context = TrainingContext.from_options(method, overrides, references_path, seed, n_jobs)

    dataset = read_dataset(data_path, dataset_options)
    training_set = dataset.get_training_subset()
    check_writable(output, [*dataset.list_input_files(), *filter(None, [references_path])])

    with use_execution_context(scheduler, device):
        print_dataset_summary(dataset)
        data = TrainingData(training_set.paths, training_set.encode_labels())
        result = train(data, context, strict=strict, cross_validate=True)
        with handle_sigint():
            save_model(result.model, output)

    print_training_result(result, output, time.perf_counter() - start_time)
    warn_of_too_few_groups(result, training_set, context.config)
    if dataset.is_test.any():
        model_arguments = ["--model", str(output)]
    else:
        model_arguments = format_method_arguments(method, assignments or [], references_path)
    print_next_steps(data_path, dataset_options, output, model_arguments)
