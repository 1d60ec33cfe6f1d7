from dataclasses import replace

import pytest

from lungevaty.service.delivery import delivery_state
from lungevaty.service.jobs import JobQueue, State, TooLargeError
from lungevaty.service.settings import Destination, ServiceSettings

RESULT = {"status": "scored"}


@pytest.fixture
def settings(tmp_path):
    return ServiceSettings(data=tmp_path, dicom_port=0, quiet_s=0, study_limit_mb=1)


def test_a_study_waits_for_its_quiet_period(settings):
    jobs = JobQueue(replace(settings, quiet_s=600))
    jobs.add_image("study", "1", b"x")
    assert (jobs.unfinished(), jobs.claim(0, set())) == (1, None)


def test_a_result_that_missed_an_image_is_dropped(settings):
    jobs, busy = JobQueue(settings), set()
    jobs.add_image("study", "1", b"x")
    job = jobs.claim(0, busy)
    jobs.add_image("study", "2", b"x")
    assert jobs.claim(0, busy) is None
    jobs.finish(job, RESULT)
    assert (jobs.get(job.id).state, jobs.get(job.id).result) == (State.QUEUED, None)


def test_a_restart_drops_unacknowledged_uploads(settings):
    upload = JobQueue(settings).open_upload()
    upload.images.mkdir(parents=True)
    assert (JobQueue(settings).unfinished(), upload.folder.exists()) == (0, False)


def test_a_study_is_limited_in_size_but_repeats_do_not_count(settings):
    jobs = JobQueue(settings)
    for _ in range(3):
        jobs.add_image("study", "1", bytes(600_000))
    with pytest.raises(TooLargeError):
        jobs.add_image("study", "2", bytes(600_000))
    assert [file.name for file in jobs.claim(0, set()).images.iterdir()] == ["1"]


@pytest.mark.parametrize(("hours", "kept"), [(0, False), (1, True)])
def test_images_go_after_their_time_and_never_before_the_result(settings, hours, kept):
    jobs = JobQueue(replace(settings, keep_images_h=hours))
    jobs.add_image("study", "1", b"x")
    job = jobs.claim(0, set())
    jobs.remove_old_images()
    assert job.images.exists()
    jobs.finish(job, RESULT)
    jobs.remove_old_images()
    assert (job.images.exists(), jobs.get(job.id).result) == (kept, RESULT)


def test_naming_a_destination_later_does_not_release_silent_results(settings):
    jobs = JobQueue(settings)
    jobs.add_image("study", "1", b"x")
    job = jobs.claim(0, set())
    jobs.finish(job, RESULT, job.folder / "result")
    jobs = JobQueue(replace(settings, destination=Destination("PACS", "127.0.0.1", 104)))
    jobs.finish(job, RESULT, job.folder / "result")
    assert delivery_state(jobs, job.id) == "kept"
