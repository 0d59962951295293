"""Agents and loops of one's own, separate critics, transfer, analysis and logging."""

import json
from pathlib import Path

import numpy as np
import paddle
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from paddle import nn
from small_envs import QUICK, Bit, last, train

import parlzoo
from parlzoo import layers
from parlzoo.cli import main
from parlzoo.common import storage, tree
from parlzoo.runs import checkpoints

slow = pytest.mark.slow


class Stubborn(parlzoo.Agent):
    counters = ("favourite",)
    favourite = 0

    def learn(self, batch):
        self.favourite = 1
        return super().learn(batch)

    def sample(self, inputs, slots=None):
        decision = super().sample(inputs, slots)
        return decision._replace(action=np.full_like(decision.action, self.favourite))

    def save(self, path, extra=None):
        super().save(path, extra)
        Path(path, "notes.txt").write_text("mine")


def pays_for_one():
    return Bit(pay=lambda _, action: action)


def test_an_agent_subclass_is_evaluated_and_loaded_and_its_files_are_pruned_with_it(tmp_path, caplog):
    class Annotate(parlzoo.Callback):
        def on_checkpoint(self, trainer, path):
            if trainer.step == 128:
                (path / "keep.txt").touch()

    more = {**QUICK, "run.checkpoint_interval": 64, "run.keep_checkpoints": 1, "run.eval_episodes": 20}
    run = train(tmp_path, pays_for_one, 256, more, agent=Stubborn, callbacks=[Annotate()])
    names = sorted(path.name[:20] for path in (run.path / checkpoints.FOLDER).iterdir())
    assert (
        names == ["step-0000000064", "step-0000000128.kept", "step-0000000256"]
        and "as keep.txt was put into it" in caplog.text
    )
    policy = parlzoo.load(run)
    assert type(policy.player).__name__ == "Stubborn" and last(run, "eval/return") == 1
    assert {policy.act(np.zeros(1)) for _ in range(20)} == {1}


class Sized(parlzoo.Model):
    def __init__(self, observation_space, action_space, size=4):
        super().__init__()
        self.encoder = nn.Sequential(layers.Normalize(observation_space), nn.Linear(observation_space.shape[0], size))
        self.core, self.head = layers.GRU(size, size), layers.ActorCritic(size, action_space)


def by_hand(**settings):
    return Stubborn(parlzoo.PPO(Sized(Box(0, 1, (3,)), Discrete(2), 5), Discrete(2), rollout_length=4, **settings))


def test_load_opens_what_save_wrote_outside_a_run(tmp_path):
    agent = by_hand()
    agent.save(tmp_path / "agent")
    policy = parlzoo.load(tmp_path / "agent")
    np.testing.assert_equal(policy.player.get_weights(), agent.get_weights())
    assert policy.env_config is None and len(policy.evaluate(2, env="CueRecall").returns) == 2


@pytest.mark.parametrize("actors", [0, pytest.param(2, marks=slow)])
def test_a_collectors_batch_is_what_the_agents_present_weights_play(actors, short_calibration):
    agent = parlzoo.Agent(by_hand(learning_rate=0.1).algorithm)
    with parlzoo.Collector("CueRecall", agent, num_envs=4, actors=actors) as collector:
        for _ in range(4):
            batch = collector.collect()
            output, _ = agent.algorithm.predict(
                *tree.apply(paddle.to_tensor, (batch.inputs, tree.take(batch.state, 0)))
            )
            np.testing.assert_allclose(output.policy[:-1].numpy(), batch.policy, atol=1e-5)
            agent.learn(batch)
    assert collector.steps == agent.algorithm.steps == 64 and abs(collector.mean_score) <= 1
    assert agent.algorithm.model.encoder[0].is_fitted


def test_a_logger_keeps_one_curve(tmp_path):
    with parlzoo.Logger(tmp_path) as logger:
        for step, values in ((0, {"a": 1, "b": np.nan}), (5, {"a": 2}), (5, {"b": 3}), (9, {"a": 4})):
            logger.log(step, values)
        with pytest.raises(parlzoo.UserError, match="before the last"):
            logger.log(8, {"a": 0})
    with pytest.raises(parlzoo.UserError, match="already holds a log"):
        parlzoo.Logger(tmp_path)
    parlzoo.Logger(tmp_path, resume_from=5).log(7, {"a": 5})
    lines = [(line["step"], line["a"], line.get("b")) for line in parlzoo.Run(tmp_path).metrics()]
    assert lines == [(0, 1, None), (5, 2, 3), (7, 5, None)]


class Asymmetric(parlzoo.Model):
    privileged = ("secret",)

    def __init__(self, observation_space, action_space, actor_reads="seen"):
        super().__init__()
        encoders = (layers.DictEncoder({key: nn.Linear(1, 8)}) for key in (actor_reads, "secret"))
        self.actor = layers.Tower(next(encoders), layers.GRU(8, 4), layers.PolicyHead(4, action_space))
        self.critic = layers.Tower(next(encoders), layers.LSTM(8, 4), layers.ValueHead(4))


def with_secret(secret=True):
    entries = ("seen", "secret")[: 1 + secret]
    space = Dict({key: Box(0, 1, (1,)) for key in entries})
    return Bit(
        space, lambda bit: dict.fromkeys(entries, np.float32([bit])), pay=lambda bit, action: 100 * (bit == action)
    )


def test_a_critic_reads_what_a_loaded_or_exported_policy_does_not_need(tmp_path, graph, short_calibration):
    run = train(tmp_path, with_secret, 1920, {"algorithm.learning_rate": 0.03}, model=Asymmetric, graph=graph)
    assert storage.read_arrays(run.checkpoint, "weights")["critic.head.value_scale"] == pytest.approx(70, abs=8)
    export = parlzoo.export(run, tmp_path / "export")
    assert "secret" not in (export / "manifest.json").read_text().replace("with_secret", "")
    for source in (run, export):
        for env in (with_secret(), with_secret(secret=False)):
            assert parlzoo.load(source).evaluate(8, greedy=True, env=env).mean == 100


def test_an_actor_that_reads_a_privileged_entry_is_rejected(tmp_path):
    with pytest.raises(parlzoo.ModelError, match="'secret'"):
        train(tmp_path, with_secret, model=Asymmetric, more={"model.kwargs.actor_reads": "secret"})


@slow
def test_two_towers_pass_check():
    assert parlzoo.check(Asymmetric, with_secret, set={"actors.count": 0}).ok


def test_pongs_layers_start_breakout(cli, short_calibration):
    flags = ["train", "--algo=ppo", "--env=Breakout", "--init-from=ppo-pong", "--steps=16", "--set=env.num_envs=1"]
    flags += ["--set=actors.count=0", "--set=run.eval_episodes=0", "--force", "--run-id=a"]
    assert "add --init-layers" in cli(*flags).err
    result = cli(*flags, "--init-layers")
    assert result.status == 0 and "got nothing from ppo-pong: core.cell, head.policy." in result.err
    pong, first = (
        parlzoo.load(source).player.get_weights() for source in ("ppo-pong", checkpoints.path_for(Path("runs/a"), 0))
    )
    assert [np.array_equal(pong[name], first[name]) for name in ("encoder.3.weight", "core.cell.weight_hh")] == [
        True,
        False,
    ]
    assert "core.cell, head, head.policy, head.value." in cli(*flags, "--init-layers=encoder", "--dry-run").err
    assert "Did you mean 'encoder'" in cli(*flags, "--init-layers=encodr").err


def test_a_policys_memory_can_be_read_and_planted(trained):
    policy, cues, memories = parlzoo.load(trained), np.eye(3, dtype=np.float32), []
    for cue in cues[:2]:
        policy.reset()
        policy.act(cue), policy.act(0 * cue)
        memories.append(policy.memory)
    for cue, memory in enumerate(memories):
        policy.reset()
        policy.memory = memory
        assert policy.act(cues[2], greedy=True) == cue
    with pytest.raises(parlzoo.UserError, match="The memory has the shapes"):
        policy.memory = np.zeros(3)


def test_eval_records_what_a_replay_gives(trained, cli, tmp_path):
    result = json.loads(cli("eval", trained.path, "--episodes=20", "--record=trace.npz", "--json").out)
    trace, policy = dict(np.load(tmp_path / "trace.npz")), parlzoo.load(trained)
    assert trace["returns"].tolist() == result["returns"] and set(trace["episode"]) == set(range(20))
    for episode in (0, 19):
        rows = np.flatnonzero(trace["episode"] == episode)
        assert (trace["action"][rows[-1]] == trace["observation"][rows[0]].argmax()) == (result["returns"][episode] > 0)
        policy.reset()
        for row in rows:
            policy.act(trace["observation"][row])
            assert policy.last_decision.value == pytest.approx(trace["value"][row], abs=1e-4)
            np.testing.assert_allclose(policy.memory[1], trace["memory.1"][row], atol=1e-4)


class Succeeds(Bit):
    def __init__(self):
        super().__init__(length=3)

    def step(self, action):
        info = {"early": 7} if self.time == 0 else {"is_success": self.time == 2}
        return *super().step(action)[:4], info


def test_numbers_in_the_info_are_logged_and_evaluated_by_naming_them(tmp_path, caplog):
    more = {**QUICK, "env.log_info": ["is_success", "early", "is_sucess"], "run.eval_episodes": 3}
    run = train(tmp_path, Succeeds, 64, more)
    assert [last(run, tag) for tag in ("info/is_success", "info/early", "eval/is_success")] == [1, 7, 1]
    assert "'is_sucess'. Did you mean 'is_success'?" in caplog.text
    assert parlzoo.load(run).evaluate(2, env=Succeeds(), set={"env.log_info": "early"}).info == {"early": 7}


def test_tensorboard_gets_the_same_numbers(tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    run = train(tmp_path, Bit, 128, {**QUICK, "run.tensorboard": True})
    (file,) = (run.path / "tensorboard").iterdir()
    data, found = file.read_bytes(), []
    while data:
        size = int.from_bytes(data[:8], "little")
        event, data = events.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found += [(event.step, value.simple_value) for value in event.summary.value if value.tag == "train/loss"]
    assert found == [(line["step"], pytest.approx(line["train/loss"])) for line in run.metrics()]


@pytest.mark.parametrize("hook", ["on_update", "on_log", "on_checkpoint"])
def test_a_run_that_a_callback_stops_has_its_last_evaluation_and_is_finished(hook, tmp_path):
    stop = type("Stop", (parlzoo.Callback,), {hook: lambda _, trainer, __: trainer.step and trainer.stop()})
    more = {**QUICK, "run.eval_episodes": 2, "run.checkpoint_interval": 64 if hook == "on_checkpoint" else 999}
    run = train(tmp_path, Bit, 6400, more, callbacks=[stop()])
    (line,) = run.metrics()
    assert run.finished and line["step"] == 64 and {"eval/return", "train/loss"} <= line.keys()


class WithFile(parlzoo.Agent):
    def __init__(self, algorithm, seed=0):
        super().__init__(algorithm, seed)
        self.model, self.note, self.counters = nn.Linear(1, 1), "new", {"updates": 0}

    def save(self, path, extra=None):
        super().save(path, extra)
        Path(path, "note.txt").write_text("saved")

    def restore(self, path):
        self.note = Path(path, "note.txt").read_text()
        return super().restore(path)


def test_a_run_records_the_classes_that_a_script_put_together(tmp_path, short_calibration):
    def assemble(spec):
        model = Sized(spec.spaces.observation, spec.spaces.action, size=3)
        return WithFile(parlzoo.A2C(model, spec.spaces.action, **spec.algorithm_settings))

    flags = ["train", "--algo=a2c", "--env=CueRecall", "--steps=1", f"--runs-dir={tmp_path}", "--run-id=a"]
    with pytest.raises(SystemExit, match="0"):
        main([*flags, "--set=actors.count=0", "--set=env.num_envs=2"], assemble={"a2c": assemble})
    agent, saved = parlzoo.load(tmp_path / "a").player, parlzoo.Run(tmp_path / "a").checkpoint
    assert agent.note == "saved" and agent.algorithm.model.core.hidden_size == 3
    assert agent.model.weight.numpy() == storage.read_arrays(saved, storage.OWN_STATE)["agent.model/weight"]


def test_a_model_with_arguments_that_json_cannot_hold_is_never_built_without_them(tmp_path):
    def make(*spaces):
        return Sized(*spaces, size=np.int64(2))

    parlzoo.Agent(parlzoo.PPO(make(Box(0, 1, (3,)), Discrete(2)), Discrete(2))).save(tmp_path / "a")
    with pytest.raises(parlzoo.UserError, match="Give the model's class"):
        parlzoo.load(tmp_path / "a")
    assert parlzoo.load(tmp_path / "a", model=make).memory.shape == (2,)
