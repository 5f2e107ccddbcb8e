import csv
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest

from plasticity_sweep.contract import Execution, Run
from plasticity_sweep.errors import InputError, SettingError
from plasticity_sweep.registry import find_algorithm, find_problem
from tests.data.files import pixels, write_class_folders
from tests.problems.conftest import SMALL


@pytest.mark.parametrize(
    ("name", "protocol", "learning_rates"),
    [
        ("permuted_mnist", (10_000, 2400, 1, 16, "mlp"), {"sgd": 0.01, "adam": 0.001}),
        ("random_label_mnist", (1200, 100, 400, 16, "mlp"), {"sgd": 0.1, "adam": 0.001}),
        ("random_label_cifar", (128, 50, 400, 16, "cnn"), {"sgd": 0.01, "adam": 0.001}),
        ("continual_imagenet", (1200, 500, 10, 100, "cnn"), {"sgd": 0.01, "adam": 0.001}),
        ("continual_imagenet_vit", (1200, 500, 10, 100, "vit"), {"adam": 0.001}),
        ("permuted_shakespeare", (256, 500, 100, 8, "decoder"), {"adam": 0.001}),
    ],
)
def test_defaults_are_the_papers(name, protocol, learning_rates):
    problem = find_problem(name)()
    examples = problem.shapes(None).examples
    assert (examples, problem.tasks, problem.epochs, problem.batch_size, problem.model) == protocol
    assert problem.learning_rates == learning_rates


@pytest.mark.parametrize("name", SMALL)
def test_training_yields_every_column_that_the_summary_needs(build, name):
    values = {"held_out": 2} if "held_out" in find_problem(name).specs() else {}
    problem, dataset = build(name, **values)
    runs = [Run(find_algorithm("none")(), seed=0)]
    columns = problem.trainer(runs, "adam", dataset, Execution(step="torch")).train_task()
    needed = {metric.column for metric in problem.metrics()}
    assert ("test_accuracy" in needed) == bool(values)
    assert all(np.isfinite(columns[column]).all() for column in needed)


def test_every_published_metric_is_reported():
    published = files("plasticity_sweep.analysis").joinpath("published.csv").read_text()
    wanted = {(row["problem"], row["metric"]) for row in csv.DictReader(published.splitlines())}
    offered = {(name, metric.name) for name in SMALL for metric in find_problem(name)().metrics()}
    assert wanted and wanted <= offered


@pytest.mark.parametrize(
    ("name", "tasks", "metric", "span"),
    [
        ("permuted_mnist", 2400, "final_accuracy", (2160, 2400)),
        ("permuted_shakespeare", 500, "last_epoch_loss_all", (0, 500)),
        ("permuted_shakespeare", 500, "last_epoch_loss_first_50", (0, 50)),
        ("permuted_shakespeare", 500, "last_epoch_loss_last_50", (450, 500)),
        ("permuted_shakespeare", 3, "last_epoch_loss_first_50", (0, 3)),
        ("continual_imagenet_vit", 500, "last_epoch_accuracy_last_50", (450, 500)),
        ("continual_imagenet_vit", 3, "last_epoch_accuracy_last_50", (0, 3)),
    ],
)
def test_a_metric_covers_its_tasks(name, tasks, metric, span):
    spans = {
        each.name: (each.start, each.stop) for each in find_problem(name)(tasks=tasks).metrics()
    }
    assert spans[metric] == span


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("permuted_mnist", {"examples": 41}, "examples: 41 is more than the 40 images of .*MNIST"),
        ("permuted_mnist", {"held_out": 31}, "held_out: .* only 30 images"),
        ("random_label_cifar", {"examples": 49}, "examples: .* 48 images of .*batches-bin"),
        ("random_label_mnist", {"held_out": 1}, "held_out: there is no such setting"),
        ("continual_imagenet", {"tasks": 5}, "tasks: .*train_npz has 8. Give at most 4"),
        ("continual_imagenet", {"tasks": 501}, "tasks: .*ImageNet has 1,000"),
        ("continual_imagenet", {"examples": 7}, "examples: the class 'label 1' of .* too few"),
        ("continual_imagenet", {"held_out": 5}, "held_out: .* needs 4 and 3 to hold out"),
        ("permuted_shakespeare", {"context": 128}, r"data: .*shakespeare.txt is too short"),
    ],
)
def test_asking_for_more_than_the_data_holds_is_refused(build, name, values, message):
    with pytest.raises(SettingError, match=message):
        build(name, **values)


def test_the_decoder_must_fit_the_texts_own_vocabulary():
    words = np.arange(3_500_000)
    arrays = {"vocabulary": words, "words": words[:-1], "token_starts": words}
    with pytest.raises(InputError, match="more than 200,000,000 parameters"):
        find_problem("permuted_shakespeare")().check_data(SimpleNamespace(arrays=arrays))


def test_no_path_reaches_an_id():
    problem = find_problem("permuted_shakespeare")
    assert problem(data="/a/b.txt", tokenizer="/c.json").identity() == problem().identity()


def test_classes_inside_one_more_folder_are_not_trained_on_as_one_class(build, tmp_path):
    write_class_folders(tmp_path / "photos", pixels(20, 3, 8, 8), np.arange(20) % 2)
    build("random_label_cifar", data=str(tmp_path / "photos"))
    with pytest.raises(SettingError, match="data: .* has only the class 'photos'"):
        build("random_label_cifar", data=str(tmp_path))


@pytest.mark.parametrize("name", ["hare_tortoise", "l2_er", "regrama", "swr"])
def test_the_plan_is_told_how_many_tasks_a_period_of_steps_takes(name):
    problem = find_problem("permuted_mnist")(examples=160, batch_size=16)
    assert problem.intervals(find_algorithm(name)(period=25)) == {"period": 2.5}
