import random
from datetime import datetime, timedelta

from pneumoct.batch.follow_up import StudyTime, timeline


def at(day, hour=12, **more):
    return StudyTime(datetime(2024, 1, 1, hour) + timedelta(days=day), **more)


def steps(**studies):
    pairs = timeline(studies)[1]
    return [(pair.before, pair.after, pair.days) for pair in pairs if not pair.obstacle]


def test_studies_follow_their_dates_and_days_are_the_calendars():
    assert steps(c=at(14, 9), a=at(0, 16), b=at(0, 23)) == [("a", "b", 0), ("b", "c", 14)]


def test_the_users_order_overrules_dates_which_then_give_no_days():
    assert steps(a=at(9, order=1), b=at(0, order=2)) == [("a", "b", None)]
    assert steps(a=at(0, order=1), b=at(0, order=2)) == [("a", "b", None)]
    assert steps(b=at(9, order=10), a=at(0, order=2)) == [("a", "b", 9)]


def test_studies_around_one_without_usable_figures_are_compared_with_each_other():
    withheld = {name: at(day, usable=False) for name, day in (("b", 3), ("c", 4))}
    assert steps(a=at(0), **withheld, d=at(9), e=at(10)) == [
        ("a", "b", 3),
        ("a", "c", 4),
        ("a", "d", 9),
        ("d", "e", 1),
    ]
    assert steps(**withheld, d=at(9)) == [("b", "c", 1), ("c", "d", 5)]


def test_a_copy_and_an_undated_study_cost_only_their_own_rows():
    studies = {"a": at(0), "copy": at(0), "undated": StudyTime(), "b": at(3)}
    columns, pairs = timeline(studies)
    assert steps(**studies) == [("a", "b", 3)]
    assert [pair.after for pair in pairs if pair.obstacle] == ["copy", "undated"]
    assert columns["copy"] == columns["a"] == {"study_number": 1, "days_from_first": 0}


def test_studies_keep_their_places_whichever_of_their_files_are_away():
    generator = random.Random(0)
    for _ in range(200):
        days = generator.choices(range(6), k=generator.randint(2, 5))
        studies = {str(n): at(day, generator.randrange(24)) for n, day in enumerate(days)}
        columns, _ = timeline(studies)
        if len({study.moment for study in studies.values()}) == 1:
            continue
        later = {
            case: StudyTime(generator.choice([study.moment, None]), earlier=columns[case])
            for case, study in studies.items()
        }
        assert timeline(later)[0] == columns


def test_a_new_study_is_placed_against_one_that_is_away():
    columns, _ = timeline({"a": at(5), "b": at(12)})
    known = {"a": StudyTime(earlier=columns["a"]), "b": at(12, earlier=columns["b"])}
    assert steps(**known, new=at(0)) == [("new", "a", 5), ("a", "b", 7)]
