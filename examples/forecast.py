"""Forecast half a year of daily bicycle rentals from the calendar and the weather, with intervals.

It reads $XPNN_DATA/shift/bike.csv.gz: the hourly rentals of Capital Bikeshare in Washington in 2011 and 2012, from
Fanaee-T and Gama's "Bike Sharing" in the UCI repository, with a column "date" for the day and the hour.
"""

import os
from pathlib import Path

import command_line
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import xpnn

args = command_line.parse(__doc__)

hours = pd.read_csv(Path(os.environ.get("XPNN_DATA", "."), "shift", "bike.csv.gz"), parse_dates=["date"])
means = dict.fromkeys(["workingday", "weathersit", "temp", "hum", "windspeed"], "mean")
X = hours.resample("D", on="date").agg(means | {"cnt": "sum"}).reset_index()
y = X.pop("cnt")
is_past = X["date"] < "2012-07-01"
future, truth = X[~is_past], y[~is_past]

model = xpnn.TabularRegressor(backend=args.backend, random_state=0).fit(X[is_past], y[is_past], time="date")
forecast = model.predict(future)
low, high = model.predict_interval(future, coverage=0.9).T

error, inside = np.sqrt(np.mean((forecast - truth) ** 2)), np.mean((low <= truth) & (truth <= high))
print(f"RMSE: {error:.0f} rentals a day. Days inside their 90% interval: {inside:.0%}")

figure, ax = plt.subplots(figsize=(9, 4.5), layout="constrained")
ax.scatter(X["date"][is_past], y[is_past], s=6, color="0.6", linewidths=0, label="training days")
ax.fill_between(future["date"], low, high, color="tab:blue", alpha=0.25, linewidth=0, label="90% interval")
ax.plot(future["date"], forecast, color="tab:blue", linewidth=1, label="forecast, given the weather")
ax.scatter(future["date"], truth, s=6, color="black", linewidths=0, zorder=3, label="later days")
ax.set(ylabel="rentals a day", ylim=(0, None), title="Bicycle rentals in Washington, forecast from July 2012 on")
ax.legend(loc="upper left")
command_line.show(figure, args)
