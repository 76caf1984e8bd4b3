"""Reward-free CVaR planning against its theory. Each function takes a table with a row per measurement."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tailwise.plots.style import BLUE, GREY, VERMILION, as_text, panels, series, styled

# Losses below this are drawn on a linear scale, so that 0 has a place.
_NEARLY_NONE = 1e-3
_MODELS = {"raw": "raw frequencies (the paper)", "smoothed": "smoothed counts"}
_EXPLORERS = {
    "express": "express: bonus 1/n",
    "ucrl": "ucrl: the paper's bonus, unclipped",
    "ucrl-clipped": "ucrl-clipped: the paper's rule, literally",
    "uniform": "uniform: random actions",
}


@styled
def explorers(table: pd.DataFrame, epsilon: float) -> Figure:
    """Columns: explorer, reward, model, transitions, seed, tau, cvar_lost. There is a row of panels for each model."""
    count = table["reward"].nunique()
    figure, axes = panels(table["model"].nunique(), count, size=(4.4, 3.4), sharex=True, sharey=True)
    for first, (model, of_model) in zip(range(0, len(axes), count), table.groupby("model"), strict=True):
        for panel, rows in _by_reward(axes[first : first + count], of_model):
            for position, (name, runs) in enumerate(rows.groupby("explorer", sort=False)):
                lost, look = runs.groupby("transitions")["cvar_lost"], series(position)
                panel.plot(lost.mean(), **look, label=_EXPLORERS.get(str(name), str(name)))
                panel.fill_between(lost.min().index, lost.min(), lost.max(), color=look["color"], alpha=0.1, lw=0)
            _mark_epsilon(panel, epsilon)
            _loss_scale(panel)
            panel.set(
                xscale="log",
                xlabel="Transitions explored",
                title=f"{panel.get_title()}: {_MODELS.get(str(model), str(model))}",
            )
            panel.set_ylabel("CVaR lost: optimum − true CVaR")
            panel.label_outer()
    title = f"What planning on explored data loses at τ = {table['tau'].iloc[0]:g}"
    return _finish(figure, axes[0], f"{title} (mean and range of {table['seed'].nunique()} seeds)", columns=2)


@styled
def certificate_width(table: pd.DataFrame, epsilon: float, delta: float) -> Figure:
    """Columns, at one τ: reward, transitions, tau, optimum, certified_lower, certified_upper, estimate, true_cvar."""
    count = table["reward"].nunique()
    figure, axes = panels(2, count, size=(4.4, 3.0), sharex=True)
    for (bounds, rows), width in zip(_by_reward(axes[:count], table), axes[count:], strict=True):
        amount, lower, upper = rows["transitions"], rows["certified_lower"], rows["certified_upper"]
        bounds.fill_between(amount, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label="certified bounds")
        bounds.plot(amount, rows["optimum"], color="black", linewidth=1, label="true optimum")
        bounds.plot(amount, rows["estimate"], **series(1), label="estimate from the data")
        bounds.plot(amount, rows["true_cvar"], **series(2), label="the policy's true CVaR")
        width.plot(amount, upper - lower, **series(0), label="width of the bounds")
        slope = (upper - lower).iloc[-1] * (amount.iloc[-1] / amount) ** 0.5
        width.plot(amount, slope, color=GREY, linestyle="--", linewidth=1, label=r"slope of $1/\sqrt{n}$")
        _mark_epsilon(width, epsilon)
        width.set(xscale="log", yscale="log", xlabel="Transitions explored, $n$")
    for panel, label in ((axes[0], "CVaR"), (axes[count], "Upper − lower bound")):
        panel.set_ylabel(label)
        panel.legend()
    figure.suptitle(f"Certificates narrow as data grow (τ = {table['tau'].iloc[0]:g}, δ = {delta:g})")
    return figure


@styled
def larger_taus(table: pd.DataFrame, epsilon: float) -> Figure:
    """Columns: reward, transitions, tau, certified_lower, certified_upper, cvar_lost. Shows three large datasets."""
    amounts = sorted(set(table["transitions"]))[::-2][:3][::-1]
    figure, axes = panels(1, table["reward"].nunique(), size=(4.4, 4.2), sharey=True)
    for panel, rows in _by_reward(axes, table):
        for position, amount in enumerate(amounts):
            one = rows[rows["transitions"] == amount]
            width = one["certified_upper"] - one["certified_lower"]
            panel.plot(one["tau"], width, **series(position), label=f"certified, {amount:,} transitions")
            panel.plot(
                one["tau"], one["cvar_lost"], **series(position), linestyle="--", mfc="white", label="really lost"
            )
        _mark_epsilon(panel, epsilon)
        _loss_scale(panel)
        panel.set_xlabel("τ′, the level planned for")
        _log_ticks(panel, rows["tau"])
    axes[0].set_ylabel("CVaR lost: certified at most, and really")
    title = f"One dataset serves every τ′ ≥ τ = {table['tau'].min():g}, with no new exploration"
    return _finish(figure, axes[0], title, columns=len(amounts))


@styled
def stopping_time(table: pd.DataFrame) -> Figure:
    """Columns: epsilon, tau, episodes. The bounds' slopes are drawn through the measurement that needs least."""
    figure, axes = panels(1, 2, size=(4.4, 4.0), sharey=True)
    bounds = {
        "epsilon": ((2, "--", "slope of both bounds, $1/ε^2$"),),
        "tau": ((2, "--", "slope of the upper bound, $1/τ^2$"), (1, ":", "slope of the lower bound, $1/τ$")),
    }
    symbols = {"epsilon": "ε", "tau": "τ"}
    for panel, varied, fixed in zip(axes, bounds, reversed(bounds), strict=True):
        rows = table[table[fixed] == table[fixed].min()].sort_values(varied)
        values, episodes = rows[varied], rows["episodes"].astype(float)
        panel.plot(values, episodes, **series(0), label="measured")
        for power, dashes, label in bounds[varied]:
            line = episodes.iloc[-1] * (values.iloc[-1] / values) ** power
            panel.plot(values, line, dashes, color=VERMILION if power == 2 else GREY, label=label)
        panel.set(yscale="log", xlabel=symbols[varied], title=f"At {symbols[fixed]} = {table[fixed].min():g}")
        _log_ticks(panel, values)
        panel.legend()
    axes[0].set_ylabel("Episodes until the rule fires")
    figure.suptitle("When the paper's stopping rule fires on its grid")
    return figure


@styled
def discretisation(table: pd.DataFrame, horizon: int) -> Figure:
    """Columns: reward, tau, eta, gap, cvar_lost."""
    tau = table["tau"].iloc[0]
    figure, axes = panels(1, table["reward"].nunique(), size=(4.4, 4.2), sharey=True)
    for panel, rows in _by_reward(axes, table):
        eta = rows["eta"]
        panel.plot(eta, horizon * eta / tau, ":", color=GREY, label="the paper's bound, Hη/τ")
        panel.plot(eta, horizon * eta, "--", color=GREY, label="our bound, Hη")
        panel.plot(eta, rows["gap"], **series(0), label="gap between the reported bounds")
        panel.plot(eta, rows["cvar_lost"], **series(1), label="CVaR really lost")
        _loss_scale(panel)
        panel.set(xscale="log", xlabel="η, the step to which rewards are rounded up")
    axes[0].set_ylabel("Error in CVaR")
    return _finish(
        figure, axes[0], f"What rounding rewards costs in CVaR-VI-DISC (τ = {tau:g}, H = {horizon})", columns=4
    )


def _by_reward(axes: list[Axes], table: pd.DataFrame) -> Iterator[tuple[Axes, pd.DataFrame]]:
    for panel, (reward, rows) in zip(axes, table.groupby("reward", sort=False), strict=True):
        panel.set_title(as_text(str(reward)))
        yield panel, rows


def _mark_epsilon(panel: Axes, epsilon: float) -> None:
    panel.axhline(epsilon, color="black", linestyle=":", linewidth=1)
    panel.annotate(f"ε = {epsilon:g}", (1, epsilon), (2, -3), ("axes fraction", "data"), "offset points")


def _loss_scale(panel: Axes) -> None:
    panel.set_yscale("symlog", linthresh=_NEARLY_NONE, linscale=0.5)
    panel.yaxis.set_major_formatter("{x:g}")


def _log_ticks(panel: Axes, values: "pd.Series[float]") -> None:
    panel.set_xscale("log")
    ticks = sorted(set(values))
    panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    panel.set_xticks([], minor=True)


def _finish(figure: Figure, keyed: Axes, title: str, *, columns: int) -> Figure:
    keyed.set_ylim(bottom=-0.15 * _NEARLY_NONE)
    narrow = len(figure.axes) == 1
    figure.legend(*keyed.get_legend_handles_labels(), loc="outside lower center", ncols=1 if narrow else columns)
    figure.suptitle(title, wrap=True)
    return figure
