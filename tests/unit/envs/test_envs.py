import contextlib

import gymnasium
import numpy as np
import pytest
from ale_py import ALEInterface, roms
from gymnasium.spaces import Box, Discrete, Sequence, Text
from kit import Noise

import parlzoo
from parlzoo.config import EnvConfig, registry
from parlzoo.envs import EnvSpec, Episode, seeds_for
from parlzoo.families.atari import names


def play(name, steps, choose=lambda rng: 0, **settings):
    """The steps of one slot, up to the end of its first game."""
    rng, played = np.random.default_rng(0), []
    with contextlib.closing(EnvSpec.of(EnvConfig(name=name, **settings)).open([1])) as envs:
        played.append(envs.receive())
        while len(played) <= steps and not played[-1].episodes:
            envs.send(played[-1].slots, np.array([choose(rng)]))
            played.append(envs.receive())
    return played


@pytest.mark.parametrize("ends_return", [True, False])
def test_breakout_logs_one_score_for_five_lives(ends_return):
    steps = play("Breakout", 3000, lambda rng: rng.integers(4), life_loss_ends_return=ends_return)[1:]
    assert sum(step.terminated[0] for step in steps) == (5 if ends_return else 1)
    assert [step.first[0] for step in steps] == [False] * (len(steps) - 1) + [True]
    assert steps[-1].episodes == [Episode(0, sum(step.reward[0] for step in steps), len(steps))]


def test_rewards_are_clipped_for_learning_alone():
    steps = play("SpaceInvaders", 3000, lambda rng: rng.integers(6))
    clipped = [step.learning_reward[0] for step in steps]
    assert set(clipped) == {0, 1}
    assert steps[-1].episodes[0].score == sum(step.reward[0] for step in steps) >= 5 * sum(clipped)


def test_freeway_which_has_no_fire_runs_at_four_frames_a_step():
    (game,) = play("FreewayNoFrameskip-v4", 3000, lambda rng: 1)[-1].episodes
    assert game.score > 15
    assert 2030 < game.length <= 2048  # a game lasts 8,192 frames


def test_a_time_limit_truncates_and_keeps_the_true_last_frame():
    cut, uncut = play("Pong", 100, max_episode_steps=40), play("Pong", 100)
    assert (cut[-1].truncated[0], cut[-1].terminated[0], cut[-1].first[0]) == (True, False, True)
    assert np.abs(cut[-1].final_observation.astype(int) - uncut[len(cut) - 1].observation).mean() < 0.2
    assert (cut[-1].final_observation != cut[-1].observation).any()


def test_flicker_blanks_frames_which_stay_blank_in_the_stack():
    frames = np.concatenate([step.observation for step in play("Pong", 300, flicker=0.5, frame_stack=2)])[2:]
    assert 0.4 < (~frames[:, 1].any((1, 2))).mean() < 0.6
    np.testing.assert_array_equal(frames[1:, 0], frames[:-1, 1])


def test_make_env_shows_what_training_sees_and_rejects_a_bad_action():
    env = parlzoo.make_env({"name": "pong", "image_size": 50, "frame_stack": 2})
    frames = [env.reset(seed=np.int64(1).item())[0], *(env.step(0)[0] for _ in range(30))]
    assert env.observation_space.contains(frames[0])
    np.testing.assert_array_equal(
        frames, [step.observation[0] for step in play("Pong", 30, image_size=50, frame_stack=2)]
    )
    with pytest.raises(parlzoo.UserError, match="below 6"):
        env.step(6)
    env.close()


@pytest.mark.parametrize(
    ("name", "game", "sticky"),
    [
        ("space_invaders", "SpaceInvaders", None),
        ("Q*bert", "Qbert", None),
        ("ALE/Pong-v5", "Pong", 0.25),
        ("PongNoFrameskip-v4", "Pong", 0),
        ("PongNoFrameskip-v0", "Pong", 0.25),
        ("Blackjack-v1", "Blackjack-v1", None),
    ],
)
def test_names(name, game, sticky):
    parsed = registry.parse_env(name)
    assert (parsed.name, parsed.settings.get("sticky_actions")) == (game, sticky)


def test_an_id_with_random_frame_skips_is_rejected_with_the_nearest():
    with pytest.raises(parlzoo.UserError, match="PongNoFrameskip-v4"):
        names.parse("Pong-v4")


def test_there_are_104_games_and_the_rest_need_two_players():
    assert len(names.atari_games()) == 104
    assert not any(ALEInterface.isSupportedROM(roms.get_rom_path(rom)) for rom in names.TWO_PLAYER_ROMS)


@pytest.mark.slow
@pytest.mark.parametrize("game", names.atari_games())
def test_every_game_runs(game):
    assert play(game, 5)[-1].observation.shape == (1, 1, 42, 42)


def test_runs_with_neighbouring_seeds_share_no_game():
    assert len({seed for run in range(20) for seed in seeds_for(32, 0, run)}) == 20 * 32


def test_kwargs_and_wrappers_come_from_the_config():
    wrapper = {"source": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}}
    env = parlzoo.make_env({"name": "CueRecall", "kwargs": {"cues": 4}, "wrappers": [wrapper]})
    assert env.reset(seed=0)[0].shape == (3, 5)


def test_a_gymnasium_image_comes_channels_first():
    image = np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype=np.uint8)

    def make():
        return gymnasium.wrappers.TransformObservation(Noise(), lambda _: image, Box(0, 255, image.shape, np.uint8))

    env = EnvSpec.of(EnvConfig(name="own"), make).make()
    assert env.observation_space.shape == (3, 20, 24)
    np.testing.assert_array_equal(env.reset()[0][1], image[..., 1])


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"space": Sequence(Discrete(2))}, "Sequence"),
        ({"action_space": Text(2)}, "Text"),
        ({"action_space": Box(0, 3, (1,), np.int64)}, "Box of integers"),
    ],
)
def test_other_spaces_are_rejected_by_name(options, name):
    with pytest.raises(parlzoo.UserError, match=name):
        EnvSpec.of(EnvConfig(name="own"), lambda: Noise(**options)).make()
