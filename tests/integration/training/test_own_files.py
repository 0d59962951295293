"""A run that depends on the user's files survives their being edited, moved and mistaken."""

import json

import pytest

import parlzoo
from parlzoo.config import layer_from_pairs, read_assignment, resolve

CODE = """
import gymnasium, numpy as np, paddle, parlzoo

class Pays(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}
    def step(self, action):
        return np.zeros(2, np.float32), 1.0, True, False, {}

class Net(parlzoo.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.encoder, self.head = paddle.nn.Linear(2, 2), parlzoo.layers.ActorCritic(2, action_space)

class Other(Net):
    pass

class Branches(Net):
    def forward(self, inputs, state):
        return super().forward(inputs, state) if inputs.observation.sum() < 1 else None
"""
SETTINGS = {"actors.count": 0, "env.num_envs": 2, "algorithm.rollout_length": 2, "algorithm.scale_values": False}


@pytest.fixture
def train(cli, tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    usual = {"env": "own.py:Pays", "model": "own.py:Net", "steps": 8, "run_id": "run", "progress": False}
    return lambda **options: parlzoo.train(**{"set": SETTINGS, **usual, **options})


def test_editing_the_environment_does_not_change_a_run_that_is_under_way(train, tmp_path):
    class Edits(parlzoo.Callback):
        def on_start(self, trainer):
            (tmp_path / "own.py").write_text(CODE.replace("1.0, True", "400.0, True"))

    assert train(callbacks=[Edits()]).metrics()[-1]["eval/return"] == 1


def test_naming_a_training_script_as_the_model_does_not_train_again(train, cli, tmp_path):
    before = train().metrics()
    (tmp_path / "script.py").write_text(CODE + "parlzoo.train(env='CueRecall', steps=1, run_id='run', force=True)")
    result = cli("eval", "runs/run", "--model", "script.py:Net")
    assert result.status == 2
    assert "trains when imported" in result.err
    assert parlzoo.Run("runs/run").metrics() == before


def test_force_keeps_the_old_run_if_the_new_one_cannot_play(train, tmp_path):
    run = train()
    before = run.metrics()
    with pytest.raises(parlzoo.ModelError, match="static graph"):
        train(force=True, model="own.py:Branches", graph="static")
    (tmp_path / "own.py").write_text(CODE.replace("1.0, True", "1 / 0, True"))
    with pytest.raises(parlzoo.TrainingError, match="ZeroDivisionError"):
        train(force=True)
    assert run.metrics() == before


def test_resume_takes_a_folder_that_lost_its_config_but_no_other_model(train, cli):
    run = train()
    (run.path / "config.yaml").unlink()
    assert "can't change model.source" in cli("train", "--resume", "run", "--model", "own.py:Other").err
    assert cli("train", "--resume", run.path, "--steps", 12).status == 0
    assert run.metrics()[-1]["step"] == 12


def test_eval_follows_a_moved_environment_and_rejects_another(train, cli, tmp_path):
    train()
    (tmp_path / "own.py").rename("moved.py")
    flags = ["eval", "runs/run", "--model", "moved.py:Net", "--json", "--env"]
    assert json.loads(cli(*flags, "moved.py:Pays").out)["mean"] == 1
    (tmp_path / "wider.py").write_text(
        CODE.replace("Discrete(2)", "Discrete(5)").replace("paddle, ", "").split("class Net")[0]
    )
    assert "was trained on" in cli(*flags, "wider.py:Pays").err


def test_the_users_files_in_a_checkpoint_are_never_dropped(train):
    run = train()
    (run.checkpoint / "notes.txt").write_text("mine")
    train(force=True)
    assert [path.read_text() for path in run.path.rglob("notes.txt")] == ["mine"]


def test_loading_needs_no_optimizer_state(train):
    run = train()
    newest = run.checkpoint
    (newest / "optimizer.safetensors").unlink()
    assert run.checkpoint == newest


def test_a_sequence_that_spanned_the_rollout_follows_a_new_rollout_length():
    saved = layer_from_pairs("config.yaml", resolve([]).to_json())
    assert resolve([saved, read_assignment("algorithm.rollout_length=128")]).algorithm.length == 128


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("env.kwargs={n:5}", "space after the colon"),
        ("env.kwargs.colour=#fff", "in quotes"),
        ("algorithm.entropy_schedule=[[0,1],[200,000]]", "comma inside a number"),
    ],
)
def test_yaml_that_would_be_misread_is_rejected(assignment, words):
    with pytest.raises(parlzoo.ConfigError, match=words):
        resolve([read_assignment("env.name=CueRecall"), read_assignment(assignment)])
