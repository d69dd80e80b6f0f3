"""A fault on a stream that was never recorded damages what the stand-in would have sent."""

import pytest

import replay
from replay import faults
from tests.quality import plain

CUT = faults.stream_reset("model#2")


class Streaming(plain.Plain):
    stream = True

    def result(self, use):
        try:
            return super().result(use)
        except OSError as error:
            return {"content": str(error), "is_error": True}


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return plain.recorded(Streaming, tmp_path_factory.mktemp("shop"))


def test_part_of_a_recorded_reply_is_real(scenario):
    assert scenario.run_sync(faults=[CUT]).trace.real


def test_part_of_the_stand_ins_reply_is_not(scenario):
    trace = scenario.run_sync(faults=[faults.error("check_stock"), CUT]).trace
    assert [call.origin for call in trace.model_calls] == ["recorded", "injected"]
    assert not trace.real


def test_no_stream_begins_for_a_request_that_the_api_refuses(scenario):
    with pytest.raises(replay.UsageError, match="no stream begins"):
        scenario.run_sync(faults=[faults.error("check_stock", message="empty"), CUT])
