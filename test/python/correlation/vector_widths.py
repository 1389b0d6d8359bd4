"""What `library/test_vector_widths.py` checks of this family at each narrower vector width."""

from correlation import series


def check():
    for cases in (series.patches, series.all_options, series.cost_volumes, series.warps):
        for case in list(cases())[::3]:
            try:
                case.check("cpu")
            except AssertionError as error:
                raise AssertionError(case) from error
