"""A search for settings with Optuna, which prunes the trials that fall behind. It needs `pip install optuna`.

python examples/extending/optuna_search.py [dynamic|static] [STEPS] [TRIALS]
"""

import sys

import optuna

import parlzoo


class Prune(parlzoo.Callback):
    def __init__(self, trial):
        self.trial, self.pruned = trial, False

    def on_log(self, trainer, line):
        if "episode/return_mean" in line:
            self.trial.report(line["episode/return_mean"], trainer.step)
            if self.trial.should_prune():
                self.pruned = True
                trainer.stop()


def main(graph="dynamic", steps=20_000, trials=12):
    def objective(trial):
        settings = {
            "algorithm.learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True),
            "algorithm.entropy_weight": trial.suggest_float("entropy_weight", 1e-4, 1e-1, log=True),
            "run.log_interval": 2048,
            "run.eval_episodes": 100,
            "actors.count": 0,
        }
        callback = Prune(trial)
        run = parlzoo.train(
            algo="ppo", env="CueRecall", steps=steps, graph=graph, set=settings, callbacks=[callback], progress=False
        )
        if callback.pruned:
            raise optuna.TrialPruned
        return run.metrics()[-1]["eval/return"]

    sampler, pruner = optuna.samplers.TPESampler(seed=0), optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(objective, n_trials=int(trials))
    print("Best:", study.best_params, "with", study.best_value)


if __name__ == "__main__":
    main(*sys.argv[1:])
