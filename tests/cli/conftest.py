import pytest

from statsagg._cli.main import main


@pytest.fixture
def command(capsys):
    def run(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run
