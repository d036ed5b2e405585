"""
A forecast with intervals
=========================

This example forecasts half a year of daily bicycle rentals from the calendar and the weather. It needs
``xpnn[sklearn,plot]``, and a file that you supply.

It reads ``$XPNN_DATA/shift/bike.csv.gz``: the hourly rentals of Capital Bikeshare in Washington in 2011 and 2012,
from Fanaee-T and Gama's "Bike Sharing" in the UCI repository, with a column "date" for the day and the hour.
"""

# sphinx_gallery_thumbnail_path = "images/forecast.png"

import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"

# %%
# We sum the hours up to days, and hold back the last half year.
hours = pd.read_csv(Path(os.environ.get("XPNN_DATA", "."), "shift", "bike.csv.gz"), parse_dates=["date"])
means = dict.fromkeys(["workingday", "weathersit", "temp", "hum", "windspeed"], "mean")
X = hours.resample("D", on="date").agg(means | {"cnt": "sum"}).reset_index()
y = X.pop("cnt")
is_past = X["date"] < "2012-07-01"
future, truth = X[~is_past], y[~is_past]

# %%
# ``time`` names the column of dates. The model is then validated forward in time, and continues the trend.
model = xpnn.TabularRegressor(backend=BACKEND, random_state=0).fit(X[is_past], y[is_past], time="date")
forecast = model.predict(future)
low, high = model.predict_interval(future, coverage=0.9).T

error, inside = np.sqrt(np.mean((forecast - truth) ** 2)), np.mean((low <= truth) & (truth <= high))
print(f"RMSE: {error:.0f} rentals a day. Days inside their 90% interval: {inside:.0%}")

# %%
# The picture sets the forecast and its interval beside the days that the model has not seen.
figure, ax = plt.subplots(figsize=(9, 4.5), layout="constrained")
ax.scatter(X["date"][is_past], y[is_past], s=6, color="0.6", linewidths=0, label="training days")
ax.fill_between(future["date"], low, high, color="tab:blue", alpha=0.25, linewidth=0, label="90% interval")
ax.plot(future["date"], forecast, color="tab:blue", linewidth=1, label="forecast, given the weather")
ax.scatter(future["date"], truth, s=6, color="black", linewidths=0, zorder=3, label="later days")
ax.set(ylabel="rentals a day", ylim=(0, None), title="Bicycle rentals in Washington, forecast from July 2012 on")
ax.legend(loc="upper left")
plt.show()

# %%
# .. image:: /images/forecast.png
#    :alt: Half a year of bicycle rentals, forecast with intervals
