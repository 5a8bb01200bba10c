"""`pyramatch evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from pyramatch.cli.dataset_options import add_dataset_options, print_dataset_summary
from pyramatch.cli.options import (
    DEFAULT_METHOD_HELP,
    DataArgument,
    DeviceOption,
    JobsOption,
    JsonOption,
    NoCacheOption,
    ReferencesOption,
    SchedulerOption,
    SeedOption,
    SetOption,
    StrictOption,
)
from pyramatch.cli.output.console import print_text
from pyramatch.cli.output.files import write_output
from pyramatch.datasets.options import DatasetOptions
from pyramatch.errors import SettingError
from pyramatch.storage.atomic_write import check_writable
lazy from pyramatch._runtime.context import use_execution_context
lazy from pyramatch.cli.output.evaluation import print_evaluation_json, print_evaluation_tables
lazy from pyramatch.config.overrides import parse_overrides
lazy from pyramatch.datasets.dataset import read_dataset
lazy from pyramatch.evaluation.evaluate import Evaluation
lazy from pyramatch.evaluation.plan import (
    plan_method_evaluation,
    plan_model_evaluation,
    resolve_presets,
    run_evaluation,
)
lazy from pyramatch.evaluation.splits import SplitProtocol
lazy from pyramatch.features.cache import NO_CACHE, open_user_cache
lazy from pyramatch.persistence.model_file import load_model
lazy from pyramatch.references.reference_set import ReferenceSet
lazy from pyramatch.reports.html import render_report


@add_dataset_options
def evaluate_accuracy(
    data_path: DataArgument,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="M",
            help=f"Repeat it to compare others with the first.  {DEFAULT_METHOD_HELP}",
        ),
    ] = None,
    assignments: SetOption = None,
    references_path: ReferencesOption = None,
    references_per_class: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Draw N references of each class, outside the test set."),
    ] = None,
    train_per_class: Annotated[
        int | None, Option(min=1, metavar="N", help="Train on N random images of each class.")
    ] = None,
    test_per_class: Annotated[
        int | None, Option(min=1, metavar="N", help="Test on at most N images of each class.")
    ] = None,
    repeats: Annotated[int, Option(min=1, metavar="R", help="Split and train R times.")] = 1,
    seed: SeedOption = 0,
    model_path: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Score this model without training.")
    ] = None,
    n_jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "cpu",
    no_cache: NoCacheOption = False,
    strict: StrictOption = False,
    as_json: JsonOption = False,
    report_path: Annotated[
        Path | None,
        Option("--report", metavar="FILE.html", help="Write a report of the metrics and errors."),
    ] = None,
    *,
    dataset_options: DatasetOptions,
) -> None:
    """Measure accuracy on held-out images.

    Without split options, this uses DATA's test split, or else five-fold cross-validation. No image
    is scored if a duplicate of it, or an image of its group, was trained on or is a reference.
    """
    protocol = SplitProtocol(
        train_per_class=train_per_class,
        test_per_class=test_per_class,
        repeat_count=repeats,
        seed=seed,
        references_per_class=references_per_class,
    )
    has_split_options = protocol != SplitProtocol(seed=seed)
    if model_path and (methods or assignments or references_path or has_split_options):
        raise SettingError(
            "--model scores a trained model, so it takes no method, setting, references or split"
        )
    overrides = parse_overrides(assignments or [])
    has_references = bool(references_path or references_per_class)
    presets = resolve_presets(methods or [], overrides, has_references=has_references)
    dataset = read_dataset(data_path, dataset_options)
    if report_path:
        other_inputs = filter(None, [model_path, references_path])
        check_writable(report_path, [*dataset.list_input_files(), *other_inputs])

    def add_report(evaluation: Evaluation) -> tuple[Evaluation, bytes]:
        return evaluation, render_report(evaluation, data_path, n_jobs) if report_path else b""

    with use_execution_context(scheduler, device):
        if model_path:
            model = load_model(model_path)
            plan = plan_model_evaluation(
                dataset, model, model_path.name, n_jobs=n_jobs, needs_neighbors=bool(report_path)
            )
        else:
            references = ReferenceSet.load(references_path) if references_path else None
            cache = NO_CACHE if no_cache else open_user_cache()
            plan = plan_method_evaluation(
                dataset, presets, protocol, references=references, n_jobs=n_jobs, cache=cache
            )
        print_dataset_summary(dataset, as_json=as_json)
        evaluation, report = run_evaluation(plan, add_report, strict=strict)

    if as_json:
        print_evaluation_json(evaluation)
    else:
        print_evaluation_tables(evaluation)
    if report_path:
        write_output(report_path, report)
        print_text(f"Wrote {report_path}", sys.stderr)
