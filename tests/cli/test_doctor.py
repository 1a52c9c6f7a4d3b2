import shutil

import pytest
from click.testing import CliRunner

from pplm.cli import main


@pytest.fixture
def doctor(tiny_model, monkeypatch):
    monkeypatch.setattr("pplm.logs.set_up_logging", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments, **settings):
        result = CliRunner().invoke(main, ["doctor", *arguments], env={"PPLM_MODELS": tiny_model, **settings})
        lines = [line.split(None, 2) for line in result.output.splitlines()[:-2]]
        return result.exit_code, {part: text for verdict, part, text in lines if verdict == "FAIL"}, result.output

    return run


@pytest.mark.slow
def test_a_new_installation_passes(doctor, tiny_model):
    status, faults, output = doctor()
    assert (status, faults) == (0, {})
    assert f"{tiny_model}, fast backbone, steered toward space" in output


def test_every_fault_is_named_with_its_fix(doctor, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    (tmp_path / "file").touch()
    settings = {"PPLM_HOME": str(tmp_path / "file"), "PPLM_EXTRA_MODELS": str(tmp_path / "gone")}
    status, faults, _ = doctor("--model", str(folder), **settings)
    fixes = {
        "database": "Set PPLM_HOME",
        "broker": "PPLM_HOME",
        "models": "PPLM_EXTRA_MODELS",
        "job": "save_pretrained",
    }
    assert status == 1 and {part: fixes[part] in text for part, text in faults.items()} == dict.fromkeys(fixes, True)


def test_an_unmigrated_server_and_a_missing_device_are_found(doctor, postgres, redis):
    settings = {"PPLM_DATABASE_URL": postgres.new_database(), "PPLM_BROKER_URL": redis.url, "PPLM_DEVICE": "cuda:99"}
    status, faults, _ = doctor(**settings)
    assert (status, list(faults)) == (1, ["device", "database"]) and "pplm migrate" in faults["database"]
