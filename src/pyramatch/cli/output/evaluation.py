"""The output of `evaluate`, as JSON or as tables."""

import json

from pyramatch.cli.output.console import print_screening_counts, print_table
from pyramatch.evaluation.evaluate import Evaluation
from pyramatch.evaluation.metrics import MethodResult, MultilabelMetrics
from pyramatch.evaluation.significance import Comparison
from pyramatch.reports.formatting import format_mean_and_std


def print_evaluation_json(evaluation: Evaluation) -> None:
    """Print `evaluation` as one JSON object, with the keys in docs/command-line.md."""
    screening = evaluation.screening
    record = {
        "protocol": evaluation.protocol_description,
        "results": [
            {
                "method": result.method,
                **result.metrics._asdict(),
                "seconds": result.seconds,
                "seconds_per_image": result.seconds_per_image,
            }
            for result in evaluation.results
        ],
        "comparisons": [comparison._asdict() for comparison in evaluation.comparisons],
        "unreadable": [
            {"path": str(image.path), "error": image.message} for image in screening.errors
        ],
        "conflicts": [
            [str(screening.dataset.paths[index]) for index in indices]
            for indices in screening.conflicts
        ],
    }
    print(json.dumps(record))


def print_evaluation_tables(evaluation: Evaluation) -> None:
    """Print the protocol of `evaluation`, the metrics of each method, and their differences."""
    metrics = evaluation.results[0].metrics
    print(
        f"{metrics.test_images} test images of {len(metrics.class_values)} classes; "
        f"{evaluation.protocol_description}"
    )
    if exclusions := evaluation.describe_exclusions():
        print(exclusions)
    print_screening_counts(len(evaluation.screening.errors), len(evaluation.screening.conflicts))
    _print_methods(evaluation.results)
    if evaluation.comparisons:
        print()
        _print_comparisons(evaluation.comparisons)
    if evaluation.results[0].is_multilabel:
        print()
        _print_class_precisions(evaluation.results)


def _print_methods(results: list[MethodResult]) -> None:
    if results[0].is_multilabel:
        rows = [("method", "mean average precision", "11-point", "seconds", "ms per image")]
    else:
        rows = [("method", "mean class accuracy", "accuracy", "seconds", "ms per image")]
    for result in results:
        metrics = result.metrics
        if isinstance(metrics, MultilabelMetrics):
            secondary_metric = metrics.mean_average_precision_11_point
        else:
            secondary_metric = metrics.accuracy
        row = (
            result.method,
            format_mean_and_std(metrics.repeats, "%"),
            f"{secondary_metric:.2%}",
            f"{result.seconds:.1f}",
            f"{1000 * result.seconds_per_image:.1f}",
        )
        rows.append(row)
    print_table(rows)


def _print_comparisons(comparisons: list[Comparison]) -> None:
    baseline = comparisons[0].baseline
    rows = [(f"compared with {baseline}", "difference (points)", "standard error", "higher in")]
    for comparison in comparisons:
        error = comparison.standard_error
        higher_count = sum(difference > 0 for difference in comparison.repeats)
        row = (
            comparison.method,
            f"{100 * comparison.difference:+.2f}",
            "" if error is None else f"{100 * error:.2f}",
            f"{higher_count} of {len(comparison.repeats)} repeat(s)",
        )
        rows.append(row)
    print_table(rows)


def _print_class_precisions(results: list[MethodResult]) -> None:
    """Print both forms of each class's average precision in the multi-label `results`."""
    columns = {}
    for result in results:
        assert isinstance(result.metrics, MultilabelMetrics)
        columns[result.method] = result.metrics.class_average_precision
        columns[f"{result.method} 11-point"] = result.metrics.class_average_precision_11_point
    rows = [
        (name, *(f"{column[name]:.2%}" for column in columns.values()))
        for name in results[0].metrics.class_values
    ]
    print_table([("class", *columns), *rows])
