"""Messages that must point to the right fix."""

import pytest

from feedcheck.base.errors import InputError, closest, from_os_error
from feedcheck.cli.common import CommandParser


def test_a_store_that_denies_access_points_to_the_login_and_a_file_to_the_user():
    def said(path):
        return str(from_os_error(PermissionError(13, "Access denied", path)))

    assert "AWS_SECRET_ACCESS_KEY" in said("s3://bucket/a") and "Run as a user" in said("/mnt/a")
    assert "your login" in said("gs://bucket/a") and "AWS" not in said("gs://bucket/a")


def test_the_names_of_other_tools_lead_to_ours():
    assert closest("min_iops", ["min_list_ops_s", "min_read_ops_s"]) == "Did you mean min_read_ops_s?"
    with pytest.raises(InputError, match="--queue-depth"):
        CommandParser().parse_args(["--iodepth", "32"])
