"""Records as other hospitals store them, whole and damaged."""

import re

import numpy as np
import pytest
import wfdb
from wfdb_samples import heartbeat, normal_marks, write_marks, write_record

from fedwarden.errors import FedwardenError
from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.ecg import record as record_module
from fedwarden.tasks.ecg.check import check_folder
from fedwarden.tasks.ecg.first_edition import FirstEcg
from fedwarden.tasks.ecg.record import open_record, read_strips
from fedwarden.tasks.ecg.task import Ecg


def strips(header):
    return np.concatenate(list(read_strips(open_record(header), 100))).astype(float)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return strips(write_record(tmp_path_factory.mktemp("clean") / "r"))


def test_strips_are_the_signal_in_millivolts(clean):
    expected = heartbeat(10, 100)
    np.testing.assert_allclose(clean, np.tile(expected - expected.mean(), (6, 1)), atol=0.005)


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 128},
        {"rate": 257.5},
        {"rate": 1000},
        {"storage": "212"},
        {"storage": "80"},
        {"storage": "32"},
        {"storage": "516"},
        {"units": "uV", "channels": {"II": 1000 * heartbeat(60, 360)}},
        {"units": "V", "channels": {"ii": heartbeat(60, 360) / 1000}},
        {"channels": {"V1": -heartbeat(60, 360), "MLII": heartbeat(60, 360) + 3}},
    ],
    ids=lambda options: str({key: value for key, value in options.items() if key != "channels"}),
)
def test_any_storage_gives_the_same_strips(tmp_path, clean, options):
    np.testing.assert_allclose(strips(write_record(tmp_path / "r", **options)), clean, atol=0.02)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"# Zürich\n\n{text}\n\n",
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" 21600", ""),
        lambda text: text.replace(" 21600", " 0 9:30:00 01/02/1992"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("r 1 ", "r.dat 1 "),
        lambda text: re.sub(r"(\d+)\.\d*(\(.*\))/mV", lambda m: f"{int(m[1]) / 1000}{m[2]}/µV", text),
    ],
    ids=[
        "crlf",
        "comments",
        "tabs",
        "no length",
        "length 0",
        "byte order mark",
        "named with a suffix",
        "micro sign",
    ],
)
def test_headers_as_people_save_them(tmp_path, clean, edit):
    header = write_record(tmp_path / "r")
    edited = edit(header.read_text())
    assert edited != header.read_text()
    header.write_bytes(edited.encode())
    np.testing.assert_allclose(strips(header), clean, atol=0.02)


def test_several_samples_a_frame_across_blocks(tmp_path, clean, monkeypatch):
    monkeypatch.setattr(record_module, "_BLOCK_SAMPLES", 5000)
    options = {"kind": "physical", "formats": "16", "channel_names": ["RESP", "II"], "units": ["NU", "mV"]}
    values = [heartbeat(60, 31), heartbeat(60, 248)]
    wfdb.write_signals(tmp_path / "r", values, fs=31, samples_per_frame=[1, 8], **options)
    np.testing.assert_allclose(strips(tmp_path / "r.hea"), clean, atol=0.02)


def test_segments_with_a_gap_and_changing_layout(tmp_path, clean):
    beat = heartbeat(25, 360)
    write_record(tmp_path / "a", channels={"II": beat}, marks=None)
    write_record(tmp_path / "b", channels={"V": -beat, "II": 1000 * beat}, units="uV", marks=None)
    (tmp_path / "layout.hea").write_text("layout 2 360 0\n~ 0 1/mV 16 0 0 0 0 II\n~ 0 1/mV 16 0 0 0 0 V\n")
    (tmp_path / "r.hea").write_text("r/5 2 360 28800\nlayout 0\na 9000\nb 9000\n~ 1800\na 9000\n")
    write_marks(tmp_path / "r", normal_marks(80), 360)
    found = check_folder(tmp_path)
    assert [(r.record, r.left_out) for r in found.records] == [("r", {"gap or flat line": 1})]
    assert found.skipped == []
    np.testing.assert_allclose(strips(tmp_path / "r.hea")[[0, 1, 2, 3, 4, 7]], clean, atol=0.02)


def test_gaps_and_flat_lines_cost_only_their_strips(tmp_path):
    signal = heartbeat(60, 360)
    signal[3600], signal[10800:14400] = np.nan, 0.2
    write_record(tmp_path / "r", channels={"II": signal})
    assert check_folder(tmp_path).records[0].left_out == {"gap or flat line": 2}
    assert np.isfinite(Ecg().load(tmp_path).train.x).all()


def test_annotations_with_a_clock_of_their_own_and_padded_notes(tmp_path):
    write_record(tmp_path / "r", marks=None)
    write_marks(tmp_path / "r", [*normal_marks(60), (40, "+", "(AFIB\0")], 1000, own_rate=True)
    labels = check_folder(tmp_path).labels
    assert (labels["NSR"], labels["AFIB"]) == (4, 2)


def test_files_from_a_cd_in_capitals(tmp_path):
    write_record(tmp_path / "r")
    for file in list(tmp_path.iterdir()):
        file.rename(file.with_name(file.name.upper()))
    found = check_folder(tmp_path)
    assert (found.labels["NSR"], found.skipped) == (6, [])


def test_an_annotation_before_the_first_sample(tmp_path):
    labels = write_record(tmp_path / "r").with_suffix(".atr")
    skip_back_17, normal_beat = b"\x00\xec\xff\xff\xef\xff", b"\x00\x04"
    labels.write_bytes(skip_back_17 + normal_beat + labels.read_bytes())
    assert wfdb.read_annotations(labels).sample[0] == -17
    assert check_folder(tmp_path).labels["NSR"] == 6


def test_labels_of_another_annotator_and_a_channel_of_any_name(tmp_path):
    header = write_record(tmp_path / "r", channels={"MARS export": heartbeat(60, 360)})
    labels, named = header.with_suffix(".atr").rename(tmp_path / "r.ecg"), RecordSettings(channel="0")
    assert "--channel" in check_folder(tmp_path).skipped[0].reason
    assert check_folder(tmp_path, named).labels["NSR"] == 6
    labels.rename(tmp_path / "r.qrs")
    assert "--annotator" in check_folder(tmp_path, named).skipped[0].reason
    assert check_folder(tmp_path, RecordSettings(channel="0", annotator="qrs")).skipped == []


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4 * 2])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[9001] ^= 16
    path.write_bytes(content)


def retype(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("suffix", "damage", "reason"),
    [
        (".atr", lambda path: path.unlink(), "unlabelled"),
        (".atr", lambda path: path.write_bytes(b"\0\0"), "unlabelled"),
        (".atr", lambda path: path.write_bytes(b""), "cut short"),
        (".atr", cut, "cut short"),
        (".atr", lambda path: path.write_bytes(np.random.default_rng(0).bytes(400) + b"\0\0"), "bad.atr"),
        (".atr", lambda path: write_marks(path, normal_marks(200), 360), "outside the signal"),
        (".dat", lambda path: path.unlink(), "bad.dat"),
        (".dat", cut, "bad.dat is cut short"),
        (".dat", lambda path: path.write_bytes(path.read_bytes()[:-1]), "bad.dat is cut short"),
        (".dat", flip_a_bit, "checksum"),
        (".hea", lambda path: path.write_bytes(b""), "header"),
        (".hea", lambda path: path.write_bytes(bytes(range(256))), "header"),
        (".hea", lambda path: path.write_text(path.read_text(), "utf-16"), "not UTF-8"),
        (".hea", retype("MLII", "PLETH"), "no ECG lead"),
        (".hea", retype("/mV", "/mmHg"), "mmHg"),
        (".hea", retype(" 360 ", " 1 "), "1 Hz"),
        (".hea", retype(" 21600", " 1800"), "shorter than one strip"),
        (".hea", retype(" 21600", " 99999999999999"), "bad.dat"),
    ],
)
def test_a_bad_record_is_named_and_never_read(tmp_path, caplog, suffix, damage, reason):
    write_record(tmp_path / "good")
    damage(write_record(tmp_path / "bad").with_suffix(suffix))
    found = check_folder(tmp_path)
    assert found.labels["NSR"] == sum(found.labels.values()) == 6
    assert found.skipped[0].file == "bad.hea"
    assert reason in found.skipped[0].reason
    split = Ecg().load(tmp_path)
    assert len(split.train) + len(split.test) == 6
    assert "bad.hea" in caplog.text


def test_nested_folders_links_and_stray_files(tmp_path):
    for place in ("ward 3/r", "ward [4]/Müller/r", "ward*/r"):
        write_record(tmp_path / place)
    (tmp_path / "again").symlink_to(tmp_path)
    (tmp_path / "broken.hea").symlink_to(tmp_path / "nowhere")
    for name in (".DS_Store", "._r.hea", "orphan.dat"):
        (tmp_path / name).write_bytes(b"\0\5")
    found = check_folder(tmp_path)
    assert found.labels["NSR"] == 18
    assert {skipped.file for skipped in found.skipped} == {".DS_Store", "._r.hea", "orphan.dat", "broken.hea"}


def test_a_record_linked_in_twice_is_read_once(tmp_path):
    write_record(tmp_path / "store/r")
    (tmp_path / "alias").symlink_to(tmp_path / "store")
    assert len(check_folder(tmp_path).records) == 1


def test_linked_and_renamed_files(tmp_path):
    header = write_record(tmp_path / "store/r")
    (tmp_path / "ward").mkdir()
    for suffix, name in {".dat": "r.dat", ".hea": "bed 4.1.hea", ".atr": "bed 4.1.atr"}.items():
        (tmp_path / "ward" / name).symlink_to(header.with_suffix(suffix))
    found = check_folder(tmp_path / "ward")
    assert ([r.record for r in found.records], found.skipped) == (["bed 4.1"], [])


@pytest.mark.parametrize("segment", ["a 7200", "r 21600", "slow 6000", "missing 21600"])
def test_a_wrong_segment_is_named(tmp_path, segment):
    write_record(tmp_path / "a", marks=None)
    write_record(tmp_path / "slow", rate=100, marks=None)
    (tmp_path / "r.hea").write_text(f"r/1 1 360\n{segment}\n")
    with pytest.raises(FedwardenError, match=f"{segment.split()[0]}.hea"):
        open_record(tmp_path / "r.hea")


def test_a_wrong_folder_is_an_error(tmp_path):
    with pytest.raises(FedwardenError, match="does not exist"):
        Ecg().load(tmp_path / "missing")
    with pytest.raises(FedwardenError, match="no usable"):
        Ecg().load(tmp_path)
    flip_a_bit(write_record(tmp_path / "r").with_suffix(".dat"))
    with pytest.raises(FedwardenError, match="no usable"):
        Ecg().load(tmp_path)


def test_the_first_edition_tests_on_every_fifth_minute(tmp_path):
    marks = normal_marks(660) + [(second, "V", "") for second in (*range(245, 300, 10), *range(545, 600, 10))]
    write_record(tmp_path / "r", 660, 100, marks=marks)
    split = FirstEcg().load(tmp_path)
    assert [Ecg.classes[label] for label in split.test.y] == ["PVC"] * 12
    assert [Ecg.classes[label] for label in split.train.y] == ["NSR"] * 54


def test_mit_bih(real_data):
    found = check_folder(real_data / "mitdb")
    assert len(found.records) == 48
    assert {r.record: r.lead for r in found.records if r.lead != "MLII"} == {"102": "V5", "104": "V5"}
    assert min(found.labels.values()) > 10
    assert sum(found.labels.values()) > 8500


def test_other_databases(real_data):
    found = check_folder(real_data / "other-wfdb")
    assert {(r.lead, r.rate) for r in found.records} == {("II", 200), ("MLII", 250), ("ECG", 128)}
    unlabelled = [skipped.file for skipped in found.skipped if skipped.reason.startswith("unlabelled")]
    assert (len(found.records), len(unlabelled)) == (20, 13)
    unsure = {r.record for r in found.records if any("assume_sinus" in reason for reason in r.left_out)}
    assert unsure == {"svdb/800", "qtdb/sel100"}
    for name in unlabelled:
        assert np.isfinite(strips(real_data / "other-wfdb" / name)).any()
