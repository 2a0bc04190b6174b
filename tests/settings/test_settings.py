import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.cli.demo_settings import read_demo_settings
from fedwarden.cli.main import app
from fedwarden.deployment_settings import ClientSettings, ServerSettings
from fedwarden.errors import FedwardenError
from fedwarden.settings import Cast, DemoSettings, RunSettings
from fedwarden.settings_sources import as_config, keys_of, read_settings, user_sources
from fedwarden.training_settings import TrainingSettings

CLEAN = """format = 1
rounds = 12
defence = "none"
others = ["sleeper:start=10", "noise"]

[training]
batch_size = 16

[warden.baselines]
std-num-dagmm = "enforce"
"""


@pytest.fixture
def read(tmp_path):
    def read(text=None, options=None, assignments=(), model=DemoSettings):
        file = None if text is None else tmp_path / "fedwarden.toml"
        if file:
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_settings(model, *user_sources(model, file, options or {}, assignments))

    return read


def test_options_override_the_environment_which_overrides_the_file(read, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_SEED", "2")
    monkeypatch.setenv("FEDWARDEN_ROUNDS", "2")
    monkeypatch.setenv("FEDWARDEN_TRAINING__EPOCHS", "2")
    monkeypatch.setenv("FEDWARDEN_TASK", "")
    text = 'task = "cifar10"\nseed = 1\nrounds = 1\n[training]\nepochs = 1\nbatch_size = 1'
    settings = read(text, {"rounds": 3, "seed": None}, ["warden.interval=5", "warden.buffers=a*, b*"])
    assert settings.warden.buffers == ("a*", "b*")
    assert (settings.task, settings.seed, settings.rounds) == ("cifar10", 2, 3)
    assert (settings.training.batch_size, settings.training.epochs, settings.warden.interval) == (1, 2, 5)


def test_training_keys_that_are_not_given_stay_the_tasks_own_even_through_a_run_config(read):
    passed_on = read_settings(RunSettings, ("config", as_config(read(CLEAN), RunSettings)))
    training = passed_on.training_from(TrainingSettings(batch_size=10, optimizer="sgd", learning_rate=1.47))
    assert training == TrainingSettings(batch_size=16, optimizer="sgd", learning_rate=1.47)
    assert passed_on.warden.baselines == {"std-num-dagmm": "enforce"}


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("batch_size", "Batch-Size").replace("[training]", "[Training]"),
        CLEAN.replace("12", '" 12 "').replace('"none"', "'None'"),
        CLEAN.replace("std-num-dagmm", "STD_NUM_DAGMM").replace("format = 1\n", "# Krankenhaus Süd\n"),
        CLEAN.replace('["sleeper:start=10", "noise"]', '"sleeper: start = 10, noise,"'),
    ],
)
def test_a_file_as_people_type_it_means_the_same(read, typed):
    assert read(typed) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('defense = "none"', "unknown key 'defense'; did you mean 'defence'"),
        ("[training]\nrounds = 3", r"'training.rounds'; did you mean 'rounds'\? It goes above"),
        ("epochs = 3", "did you mean 'training.epochs'"),
        ("[wardn]\ninterval = 3", "unknown key 'wardn'"),
        ("rounds = 0", "fedwarden.toml: rounds = 0: .* greater than or equal to 1"),
        ("rounds = true", "rounds = 'true'"),
        ("deadline = nan", "deadline = nan"),
        ('participation = "0,5"', "participation = '0,5'"),
        ("[training]\nepochs = 1000", "training.epochs = 1000"),
        ('others = ["sleper"]', "sleper"),
        ("rounds = 1\nRounds = 2", "'rounds' is given twice"),
        ("seed = 1\ntask = ecg", "line 2.*'task = ecg'; text needs straight"),
        ("task = “ecg”", "text needs straight"),
        (r'data = "C:\Users\ecg"', "single quotes"),
        ('data = ""', "data is empty"),
        ("rounds =\xa03", "invisible character"),
        ("format = 2", "has format 2; this release reads format 1"),
        ("rounds = 3".encode("utf-16"), "not UTF-8"),
        ("#" * 100_000, "too large"),
        ("seed = " + "[" * 30_000, "nested too deeply"),
        ("seed = " + "9" * 5000, "not valid TOML"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, named):
    with pytest.raises(FedwardenError, match=named):
        read(text)


def test_a_bad_value_names_the_source_that_gave_it(read, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_ROUNDS", "many")
    with pytest.raises(FedwardenError, match=r"^the environment: rounds = 'many'"):
        read("rounds = 3")


def test_a_mistyped_variable_is_named_but_another_commands_is_not(read, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_LISTEN", "[::1]:9443")
    assert read() == DemoSettings()
    assert read(options={"federation": "f"}, model=ServerSettings).listen == "[::1]:9443"
    monkeypatch.setenv("FEDWARDEN_ROUND", "3")
    with pytest.raises(FedwardenError, match=r"FEDWARDEN_ROUND: .* did you mean 'rounds'"):
        read()


def test_a_missing_setting_says_how_to_give_it(read):
    with pytest.raises(FedwardenError, match="server is not set: give it by --server, FEDWARDEN_SERVER"):
        read(options={"data": "d", "credentials": "c"}, model=ClientSettings)


def test_an_empty_data_option_is_no_way_to_synthetic_data(read):
    with pytest.raises(FedwardenError, match="the command line: data is empty"):
        read(options={"data": ""})


@given(
    st.dictionaries(
        st.sampled_from(list(keys_of(DemoSettings))) | st.text(), st.text() | st.integers(), max_size=3
    )
)
def test_any_config_gives_settings_or_a_clear_error(config):
    try:
        assert isinstance(read_settings(DemoSettings, ("config", config)), DemoSettings)
    except FedwardenError as error:
        assert str(error).startswith("config: ")


def test_the_cast_puts_poisoners_last_and_fills_up_with_honest_clients():
    assert [b.kind for b in Cast().behaviours()] == ["honest"] * 4 + ["blended"]
    cast = Cast(clients=6, overstating=1, others=["noise", "free-rider"]).behaviours()
    assert [b.kind for b in cast] == ["honest", "honest", "overstating", "free-rider", "noise", "blended"]
    assert cast[2].factor == 10
    with pytest.raises(FedwardenError, match=r"clients = 6, but .* make 5"):
        Cast(clients=6, honest=4).behaviours()
    with pytest.raises(FedwardenError, match="at least one client must not poison"):
        Cast(honest=0).behaviours()


def test_the_demo_adds_an_observer_and_its_preset_lies_beneath_the_users_settings():
    assert read_demo_settings(None, {}, []).warden.baselines["std-num-dagmm"] == "observe"
    preset = read_demo_settings(None, {"preset": "baselines"}, [])
    assert (list(preset.warden.baselines.values()), preset.participation) == (["enforce"] * 3, 0.5)
    changed = read_demo_settings(None, {"preset": "baselines", "participation": 0.7}, ["warden.baselines={}"])
    assert (changed.warden.baselines, changed.participation) == ({}, 0.7)


def test_the_settings_page_names_every_key_and_its_examples_load(read):
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    models = (DemoSettings, ServerSettings, ClientSettings, BehaviourSettings)
    kinds = BehaviourSettings.model_fields["kind"].annotation.__args__
    names = [key for model in models for key in keys_of(model)] + list(kinds)
    assert [name for name in names if f"`{name}`" not in page] == []
    (example,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert read(example, model=ServerSettings).rounds == 100


def test_what_kubernetes_injects_stops_nothing_and_a_typing_error_is_still_named(read, monkeypatch):
    for service in ("FEDWARDEN", "FEDWARDEN_SERVER", "FEDWARDEN_REPORT"):
        injected = {
            "PORT": "tcp://10.0.0.1:9443",
            "PORT_9443_TCP": "tcp://10.0.0.1:9443",
            "PORT_9443_TCP_ADDR": "10.0.0.1",
            "SERVICE_HOST": "10.0.0.1",
            "SERVICE_PORT_GRPC": "9443",
        }
        for name, value in injected.items():
            monkeypatch.setenv(f"{service}_{name}", value)
    assert read() == DemoSettings()
    monkeypatch.setenv("FEDWARDEN_PORT", "9443")
    with pytest.raises(FedwardenError, match="FEDWARDEN_PORT: unknown key"):
        read()


def test_a_home_that_does_not_exist_is_named(read):
    with pytest.raises(FedwardenError, match=r"out = '~nosuchuser/x'.*home"):
        read(options={"out": "~nosuchuser/x"})


@pytest.mark.parametrize(("flag", "stored"), [(["--assume-sinus"], "false"), ([], "true")])
def test_a_client_takes_assume_sinus_as_an_option_or_a_setting(monkeypatch, flag, stored):
    joined = []
    monkeypatch.setattr("fedwarden.client.join.join", joined.append)
    monkeypatch.setattr("fedwarden.client.join.show_log", lambda: None)
    monkeypatch.setenv("FEDWARDEN_ASSUME_SINUS", stored)
    CliRunner().invoke(app, ["client", "--server=127.0.0.1:1", "--credentials=c", "--data=d", *flag])
    assert [settings.assume_sinus for settings in joined] == [True]
