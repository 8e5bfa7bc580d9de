"""The examples in each command's help run. The manual's reference shows them too."""

import inspect
import re
import shutil

import polars as pl
import pytest

from nearkin.cli.app import COMMANDS
from tests.manual.examples import run_command
from tests.manual.inputs import write_penguins, write_unlabeled_penguin


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_penguins(directory / "penguins.csv")
    write_unlabeled_penguin(directory / "new.csv")
    pl.read_csv(directory / "penguins.csv")[::5].write_csv(directory / "later.csv")
    customers = pl.DataFrame(
        {
            "customer": ["C-1042", "C-2077", "C-3015", "C-4120"],
            "first": ["Ann", "Raj", "Olga", "Tom"],
            "street": ["12 Elm Road", "7 Mill Lane", "90 Bay Street", "3 High Street"],
            "orders": [3, 14, 1, 8],
        }
    )
    customers.write_csv(directory / "customers.csv")
    customers.drop("customer").rename({"first": "given_name"}).write_excel(directory / "crm.xlsx")
    customers.head(1).write_csv(directory / "today.csv")
    customers.select("customer").tail(1).write_csv(directory / "erasure_requests.csv")
    run_command(f"nearkin fit {directory}/penguins.csv --target species -o {directory}/penguins.nk")
    run_command(f"nearkin index {directory}/customers.csv --id customer -o {directory}/customers.nk")
    return directory


@pytest.mark.parametrize("name", COMMANDS)
def test_help_examples_succeed(name, input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "inputs"))
    examples = re.findall(r"^  (nearkin .*)", inspect.getdoc(COMMANDS[name]), re.MULTILINE)
    assert examples
    for example in examples:
        run_command(example)
