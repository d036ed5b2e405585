"""Numbers and dates as text: one reading is read, and several are refused by name."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

TIMES = pd.date_range("2021-01-28 07:30", periods=40, freq="29h")


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1.5", " -2e3 ", "+.25", "7."], [1.5, -2000, 0.25, 7]),
        (["7.670", "1.200", "12.000"], [7.67, 1.2, 12]),
        (["7.670", "464", "0.125"], [7.67, 464, 0.125]),
        (["1,5", "−2,25", "3", "1,234"], [1.5, -2.25, 3, 1.234]),
        (["1.234,5", "7.670", "464"], [1234.5, 7670, 464]),
        (["1,234,567", "5,123", "464"], [1234567, 5123, 464]),
        (["12,34,567.5", "1,000"], [1234567.5, 1000]),
        (["1\u202f234", "12'345", "6"], [1234, 12345, 6]),
        (["$1,200.50", "-$3", "$-4.25"], [1200.5, -3, -4.25]),
        (["$820K", "$3.5M", "$900", "$1.2 billion"], [820e3, 3.5e6, 900, 1.2e9]),
        (["1.5k", "2M", "17"], [1500, 2e6, 17]),
        (["86,340", "50045", "$43.97 ", "17"], [86340, 50045, 43.97, 17]),
        (["$36,250", "$41,000"], [36250, 41000]),
        (["$12.50", "($3.25)"], [12.5, -3.25]),
        (["1,250", "(3,025)", "(7)"], [1250, -3025, -7]),
        (["１２．５", "7.25"], [12.5, 7.25]),
        (["1,783", "512"], [1783, 512]),
        *(([f"{size}{unit}" for size in range(20)], range(20)) for unit in ("m", "GB")),
        (["R$ 1,50", "R$ 20"], [1.5, 20]),
        (["12 ₴", "7 ₴"], [12, 7]),
        (["PLN 1.50", "PLN 20.25"], [1.5, 20.25]),
        (["Rs. 84,000", "Rs. 950"], [84000, 950]),
        (["1:24.588", "12:03.5"], pd.to_timedelta([84_588, 723_500], "ms")),
        (["23.456", "24", "1:02.5", "18:09.971"], [23.456, 24, 62.5, 1089.971]),
        (["1:02:03.5", "59:10.5"], pd.to_timedelta([3_723_500, 3_550_500], "ms")),
        (["15%", "7.5 %"], [15, 7.5]),
        ([f"{size}.5 mm" for size in range(20)], np.arange(20) + 0.5),
        (["true", "FALSE", "True"], [1, 0, 1]),
        (["12:30", "7:05", "11:59 PM", "12:01 am"], pd.to_timedelta([750, 425, 1439, 1], "min")),
        (["1 days 02:00:00", "-1 days +23:00:00", "0:00:30"], pd.to_timedelta([26 * 3600, -3600, 30], "s")),
    ],
)
def test_numbers_with_one_reading_are_read(learn, matrix, texts, numbers):
    (schema, found), (other, expected) = learn(texts), learn(pd.Series(numbers))
    assert schema.features == other.features != ()
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(matrix(schema, texts), expected)


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d %H:%M", "%Y/%m/%d", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y, %I:%M:%S %p", "%d/%m/%Y %I:%M %p", "%m/%d/%y"),
        *(
            "%d-%b-%y",
            "%d %B %Y",
            "%b %d, %Y",
            "%Y-%m",
            "%m/%Y",
            "%Y, %B",
            "%B %Y",
            "%Y%m%dT%H%M%S",
            "%a %b %d %H:%M:%S %Y",
        ),
        *("%Y年%m月%d日", "%d%b%Y", "%Y/%m"),
        *("%Y-%m-%d %H:%M:%S UTC", "%a, %d %b %Y %H:%M:%S GMT", "%d/%m/%Y %H:%M +0530", "%Y-%m-%dT%H:%M:%SZ"),
    ],
)
@pytest.mark.parametrize("rows", [40, 600])
def test_dates_with_one_reading_are_read(learn, matrix, pattern, rows):
    texts = list(pd.date_range("2021-01-28 07:30", periods=rows, freq="29h").strftime(pattern))
    for literal in ("UTC", "GMT"):
        pattern = pattern.replace(literal, "%Z")
    times = pd.to_datetime(texts, format=pattern.replace("+0530", "%z").replace("SZ", "S%z"))
    (schema, found), (other, expected) = learn(texts), learn(times)
    assert schema.kinds == {"a": "date"}
    assert schema.features == other.features
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(matrix(schema, texts[:3]), expected[:3])
    np.testing.assert_array_equal(matrix(schema, times[:3]), expected[:3])


def test_a_date_gives_its_time_its_weekday_and_its_place_in_the_day_and_the_year(learn):
    schema, found = learn(TIMES)
    parts = {
        f.part: column * f.scale + f.center for f, column in zip(schema.features, found.T.astype(float), strict=True)
    }
    hours = TIMES.hour + TIMES.minute / 60
    np.testing.assert_allclose(parts["value"], [time.timestamp() for time in TIMES], atol=1, rtol=0)
    np.testing.assert_array_equal(parts["weekday"], 2 + (TIMES.day_of_week - 3) % 7)  # 1970 began on a Thursday
    np.testing.assert_allclose(parts["time of day"], hours * 3600, atol=0.1)
    np.testing.assert_allclose(parts["day sine"], np.sin(hours * np.pi / 12), atol=1e-6)
    np.testing.assert_allclose(parts["year cosine"], np.cos((TIMES.day_of_year - 1) * 2 * np.pi / 365), atol=0.03)


@pytest.mark.parametrize(
    ("times", "pattern"),
    [
        *((pd.date_range("1992-10-01", periods=30, freq="MS"), pattern) for pattern in ("%d/%m/%Y", "%m/%d/%Y")),
        (pd.date_range("1962-01-13", "2006-12-31", freq="23D"), "%m/%d/%y"),
        (pd.date_range("1920-01-13", "2005-12-31", freq="400D"), "%d-%b-%y"),
        (pd.date_range("1939-09-01", "1945-05-08", freq="40D"), "%d/%m/%y"),
        (pd.date_range("1995-01-13", "2045-12-31", freq="400D"), "%m/%d/%y"),
    ],
)
def test_dates_are_read_in_the_only_plausible_way(learn, matrix, times, pattern):
    (schema, found), (other, expected) = learn(times.strftime(pattern)), learn(times)
    assert schema.features == other.features
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(matrix(schema, times.strftime(pattern)[:3]), expected[:3])


@pytest.mark.parametrize(
    ("texts", "new", "times"),
    [
        (["May 4th, 2017", "June 13th, 2018"], "May 22nd, 2019", ["2017-05-04", "2018-06-13", "2019-05-22"]),
        (["Jan. 3, 2015", "Sept. 14, 2015"], "Sept. 2, 2016", ["2015-01-03", "2015-09-14", "2016-09-02"]),
    ],
)
def test_ordinals_and_sept_are_read(learn, matrix, texts, new, times):
    (schema, found), (other, expected) = learn(texts), learn(pd.to_datetime(times[:2]))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(matrix(schema, [new]), matrix(other, pd.to_datetime(times[2:])))


@pytest.mark.parametrize("pattern", ["%Y, %B", "%Y-%m-%d"])
def test_a_bare_year_among_dates_is_its_first_day(learn, matrix, pattern):
    times = pd.date_range("1984-01-01", periods=600, freq="MS")
    (schema, found), (other, expected) = learn(["1984", *times[1:].strftime(pattern)]), learn(times)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(matrix(schema, ["1981"]), matrix(other, [dt.date(1981, 1, 1)]))


def test_one_time_with_a_zone_may_stand_among_plain_dates(learn):
    expected = learn(pd.to_datetime(["2024-01-30 00:00", "2024-01-31 10:00", "2024-02-05 00:00"]))[1]
    np.testing.assert_array_equal(learn(["2024-01-30", "2024-01-31T10:00:00Z", "2024-02-05"])[1], expected)


def test_one_message_names_all_ambiguous_columns_but_no_constant_one(learn):
    X = {"a": ["7.670", "464"], "b": ["01/02/2024"] * 2, "c": ["01/02/2024", "03/04/2024"]}
    with pytest.raises(ValueError, match=r"Column 'a'.*\nColumn 'c'.*\n.*categorical_features=\['a', 'c'\]"):
        learn(X)


def test_dates_with_points_have_the_day_first(learn):
    expected = learn(pd.to_datetime(["2024-02-01", "2024-03-01", "2024-07-01"]))[1]
    np.testing.assert_array_equal(learn(["01.02.2024", "01.03.2024", "01.07.2024"])[1], expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["7.670", "464"], r"'7.670'.*ambiguous.*7.67 or 7670"),
        (["59:10", "1:02:03"], "'59:10' is ambiguous"),
        (["01/02/2024", "03/04/2024"], "ambiguous.*%d/%m/%Y or %m/%d/%Y"),
        (["01/02/2024", "03/04/2024", "pending"], "ambiguous.*%d/%m/%Y or %m/%d/%Y"),
        (["01/02/2020, 07:00:00 AM", "01/03/2020, 07:00:00 PM"], "ambiguous"),
        (["11/03/1992", "11/05/1996", "11/07/2000"], "ambiguous"),
        (["24/03/15", "23/11/30"], "ambiguous.*%d/%m/%y or %y/%m/%d"),
        ([f"21/02/{year:02}" for year in range(100)], "century is ambiguous"),
    ],
)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_without_one_clear_reading_is_refused_until_it_is_declared(learn, frame, values, message):
    X = frame({"a": values * 3})
    with pytest.raises(ValueError, match=rf"Column 'a'.*{message}.*categorical_features=\['a'\]"):
        learn(X)
    assert learn(X, ["a"])[0].kinds == {"a": "category"}


@pytest.mark.parametrize("values", [[1.0, -np.inf], pd.Series([1, 10**400], dtype=object)])
def test_infinity_is_refused(learn, values):
    with pytest.raises(ValueError, match=r"Column 'a' holds -?inf \(row 1\)"):
        learn(values)


@pytest.mark.parametrize(
    "values",
    [
        *(["1.2.3", "1.10.0"], ["10.0.0.1", "192.168.0.12"], ["2", "3", "4", "5more"], ["36 months", "60 months"]),
        *(["2018-19", "2019-20"], ["10-19", "20-29"], ["March", "May"], ["#1", "#2"], ["2024Q1", "2024Q2"]),
        *(["0", "1", "2", "3+"], ["<20", ">30"], ["$20K", "$50K+"], ["401k", "403b", "457b"]),
        *(["10115", "01067", "80331"], ["02", "13"], ["2003-04", "2004-05", "2011-12"], ["2.1.10", "3.2.11", "1.4.12"]),
        *(["1,5", "2.5"], ["13/01/2024", "01/13/2024"], ["2024-03-15 10:00 EST", "2024-03-16 10:00 EST"]),
        [f"{year}WON" for year in range(1990, 2020)],
        [*map(str, range(1, 17)), "11b"],
        [f"shop {n}" for n in range(30)],
        [f"{row}{seat}" for row in range(9) for seat in "ABCDEF"],
        [*map(str, range(400, 500)), "V45", "V57", "V58", "E909", "V10.5"],
    ],
)
def test_text_that_only_resembles_numbers_or_dates_is_categories(learn, values):
    assert learn(values * 3)[0].kinds == {"a": "category"}


@pytest.mark.parametrize(
    ("learned", "given"),
    [
        (TIMES.tz_localize("Asia/Tokyo"), TIMES),
        (TIMES, TIMES.tz_localize("Asia/Tokyo")),
        (TIMES.tz_localize("UTC"), TIMES.astype(str)),
        (TIMES, TIMES.tz_localize("UTC").astype(str)),
        (TIMES, [20200101]),
        (TIMES, ["in 2 days"]),
        (TIMES.strftime("%d/%m/%Y"), ["01/13/2024"]),
        ([1.0, 2.0], TIMES),
        ([1.0, 2.0], TIMES - TIMES[0]),
        (TIMES - TIMES[0], [1.0]),
        ([1.0, 2.0], ["3M"]),
        (["1.5", "2", "?"], ["1,5"]),
        ([*map(str, range(20)), "<5"], ["<7"]),
        ([1.0, 2.0], ["1,234"]),
        ([1.0, 2.0], [np.inf]),
        (["1,5", "2,5"], ["1.5"]),
        (["15%", "20%"], [0.15]),
        (["$1", "$2"], ["€1"]),
        (["red", "blue"] * 3, [0, 1]),
        (["Yes", "No"] * 3, [True]),
        (pd.cut([1, 7] * 3, [0, 5, 10]), [7]),
        (pd.Categorical([1, 2] * 3), TIMES),
    ],
)
def test_whatever_changes_the_meaning_of_a_column_is_refused_by_name(learn, learned, given):
    schema = learn(learned)[0]
    for X in (pd.DataFrame({"a": given}), pd.concat([pd.DataFrame({"a": given})] * 40), {"a": given[0]}):
        with pytest.raises(ValueError, match="Column 'a'"):
            schema.matrix(X, "Model")


def test_another_time_zone_is_the_same_moment(learn, matrix):
    schema, expected = learn(TIMES.tz_localize("Asia/Tokyo"))
    np.testing.assert_array_equal(matrix(schema, TIMES.tz_localize("Asia/Tokyo").tz_convert("UTC")[:9]), expected[:9])


@pytest.mark.parametrize("learned", [["22.5", "23.75"], [22.5, 23.75], ["1:22.5", "1:23.75"]])
def test_seconds_may_come_with_minutes_or_without(learn, matrix, learned):
    schema = learn(learned)[0]
    np.testing.assert_array_equal(matrix(schema, ["18:09.971", "59.5"]), matrix(schema, [1089.971, 59.5]))


def test_a_time_of_day_is_a_duration(learn, matrix):
    schema, expected = learn([dt.time(7, 30), dt.time(9)])
    np.testing.assert_array_equal(matrix(schema, ["07:30", dt.timedelta(hours=9)]), expected)


@pytest.mark.parametrize(("offset", "size"), [(1e15, 1), (0, 1e-200), (0, 3e307), (-1e-5, 2.0**-50)])
def test_numbers_are_centred_and_scaled_before_they_become_float32(learn, matrix, offset, size):
    values = [*(offset + size * np.arange(-2.0, 3)), np.nan]
    schema, found = learn(values)
    np.testing.assert_allclose(found, [[-1, 0], [-0.5, 0], [0, 0], [0.5, 0], [1, 0], [0, 1]], atol=1e-5)
    np.testing.assert_array_equal(matrix(schema, values), found)
    assert np.isfinite(matrix(schema, [1e308, -1e308]) ** 2).all()


def test_rounding_is_no_spread(learn):
    assert learn([0.3, 0.1 + 0.2] * 5)[0].kinds == {"a": "ignored"}


def test_a_weight_counts_as_copies_of_its_row(learn):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=30), rng.integers(0, 4, 30)
    assert learn(list(values), weights=weights)[0] == learn(list(np.repeat(values, weights)))[0]
