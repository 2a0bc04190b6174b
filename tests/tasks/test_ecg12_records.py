"""Resting ECGs and their diagnoses, as hospitals store them."""

import shutil

import edfio
import numpy as np
import pydicom
import pytest
from resting_samples import signal, write_dicom, write_edf, write_wfdb

from fedwarden.errors import FedwardenError
from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.base import UNKNOWN
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.ecg.check import check_folder, check_for
from fedwarden.tasks.ecg.predict import records_at
from fedwarden.tasks.ecg12.resting import LEADS, MEASURED, read_resting
from fedwarden.tasks.ecg12.task import Ecg12

AF, RBBB, NSR = "164889003", "59118001", "426783006"


def strips(path):
    return read_resting(records_at(path)[0][0], 100).strips.astype(float)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return strips(write_wfdb(tmp_path_factory.mktemp("clean") / "r"))


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_dicom(folder / "r.DCM"),
        lambda folder: write_dicom(folder / "IM0001", signal(rate=1000), rate=1000),
        lambda folder: write_edf(folder / "r.edf"),
        lambda folder: write_wfdb(folder / "r", signal()[::-1], names=[n.upper() for n in LEADS[::-1]]),
        lambda folder: write_wfdb(
            folder / "r", signal()[MEASURED], names=[f"MDC_ECG_LEAD_{LEADS[n]}" for n in MEASURED]
        ),
    ],
    ids=["dicom", "dicom without suffix", "edf", "another order", "eight leads"],
)
def test_every_format_gives_the_same_strip(tmp_path, clean, write):
    assert clean.std() > 0.1
    np.testing.assert_allclose(strips(write(tmp_path)), clean, atol=0.02)


def test_real_files_of_every_source(real_data):
    found = check_folder(real_data / "ecg-formats")
    assert (found.task, len(found.records)) == ("ecg12", 13)
    reasons = {skipped.file.partition("/")[0]: skipped.reason for skipped in found.skipped}
    assert "DICOM waveform, EDF or WFDB" in reasons["hl7-aecg"]
    assert "no lead I, II" in reasons["edf"]
    assert 0.5 < np.ptp(strips(real_data / "ecg-formats/dicom/waveform_ecg.dcm")[0, 1]) < 3


def without_waveform(path):
    data = pydicom.dcmread(write_dicom(path))
    del data.WaveformSequence
    data.save_as(path)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (without_waveform, "not a picture"),
        (lambda path: write_dicom(path, signal()[:, :1250]), "only 2.5 s"),
        (lambda path: write_dicom(path, signal() * 0), "flat"),
        (lambda path: path.write_bytes(write_dicom(path).read_bytes()[:50_000]), "cannot be read as DICOM"),
        (lambda path: path.write_text("no"), "cannot be read as DICOM"),
    ],
)
def test_a_bad_file_is_named(tmp_path, write, reason):
    write(tmp_path / "bad.dcm")
    (skipped,) = check_for(Ecg12(), "ecg12", tmp_path).skipped
    assert skipped.file == "bad.dcm"
    assert reason in skipped.reason


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    for number in (1, 2, 3):
        write_wfdb(folder / "2024" / f"00{number}", signal(number, 100), rate=100)
    return folder


@pytest.fixture
def ward(three, tmp_path):
    return shutil.copytree(three, tmp_path / "ward")


def diagnoses(folder, spec="ecg12", **settings):
    task = load_task(spec, records=RecordSettings(**settings))
    rows = [task.read(entry).examples.y[0] for entry in task.inventory(folder).entries]
    marks = {1: "", UNKNOWN: "?"}
    return [" ".join(name + marks[y] for name, y in zip(task.classes, row, strict=True) if y) for row in rows]


@pytest.mark.parametrize(
    "table",
    [
        f'record,dx\n001,"{AF},{RBBB}"\n002,{NSR}\n003,164873001\n',
        f"record,dx\n001,{AF},{RBBB}\n002,{NSR}\n003,none\n",
        f"\ufeffFile name;Name;Diagnoses\r\n1;Ö, A;{AF}, 713427006\r\n2;B;{NSR}.0\r\n3;C;LVH\r\n;;\r\n",
        b"sep=;\nRecord;Name;Labels\n001.hea;M\xfcller;Atrial fibrillation|rbbb\n002.dat;B;normal\n3;C;MI\n",
        "path\tdx1\tdx2\n2024\\001\tAFIB\tCRBBB\nD:\\ecg\\2024\\002\tSR\t\n./2024/003\tother\t\n",
        "record,diagnosis\n001,AF\n002,NSR\n001,RBBB\n003,LVH\n999,AF\n",
        "000,NSR\n001,AF,RBBB\n002,NSR\n003,LVH\n",
        ",id,record,dx\n1,1,003,LVH\n2,2,001,AF RBBB\n3,3,002,NSR\n",
        "id,AF,RBBB,Sinus rhythm,PR\n001,1,x,0,164\n002,0,,1,150\n003,0,,0,\n",
        "ecg_id,patient_id,scp_codes,filename_lr,filename_hr\n"
        "7,15.0,\"{'AFIB': 0.0, 'CRBBB': 100.0}\",2024/001,no/1\n"
        "8,16.0,\"{'NORM': 100.0, 'SR': 0.0}\",2024/002,no/2\n"
        "9,17.0,\"{'ISCAL': 50.0}\",2024/003,no/3\n",
    ],
    ids=[
        "plain",
        "unquoted",
        "excel",
        "code page",
        "tabs",
        "long",
        "no headings",
        "numbered",
        "wide",
        "ptb-xl",
    ],
)
def test_label_tables_as_people_save_them(ward, table):
    (ward / "labels.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
    (ward / "scp_statements.csv").write_text(",description\nNDT,non-diagnostic T abnormalities\n")
    assert diagnoses(ward) == ["AF RBBB", "NSR", ""]


@pytest.mark.parametrize(
    "title",
    ["ECG export, ward 4\n\n", "Cardiology;;\nFile;labels.xlsx;\n;;\n", ";Who;What\n", "# 12 May 2026\n"],
)
def test_lines_above_a_tables_headings_are_passed_over(ward, title):
    (ward / "t.csv").write_text(title + "Record;Patient;Diagnoses\n001;a;AF, RBBB\n002;b;NSR\n003;b;LAD\n")
    assert diagnoses(ward) == ["AF RBBB", "NSR", "LAD"]


def test_a_row_that_says_ecg_is_not_taken_for_the_headings(ward):
    (ward / "t.csv").write_text("ward,kind,id,dx\neast,ECG,001,AF\nwest,ECG,002,NSR\neast,ECG,003,LAD\n")
    assert diagnoses(ward) == ["AF", "NSR", "LAD"]


def test_the_table_of_challenge_2017_kept_outside_the_folder(ward, tmp_path):
    (table := tmp_path / "REFERENCE.csv").write_text("001,A\n002,N\n003,O\n")
    assert diagnoses(ward, labels=str(table)) == ["AF", "NSR", ""]
    table.write_text("A00001,A\n")
    with pytest.raises(FedwardenError, match="no row"):
        diagnoses(ward, labels=str(table), channel="II")


def test_a_table_that_was_passed_over_for_another_is_said_to_be(ward, tmp_path):
    for table in (ward / "own.csv", tmp_path / "other.csv"):
        table.write_text("record,diagnoses\n001,AF\n002,NSR\n003,AF\n")
    found = check_for(load_task("ecg12", records=RecordSettings(labels=str(table))), "ecg12", ward)
    assert [(one.file, one.reason) for one in found.skipped] == [("own.csv", "`labels` names another table")]


def test_leads_of_different_rates_give_the_same_strip(tmp_path, clean):
    rates = [500, 1000, 1000, 500] * 3
    signals = [
        edfio.EdfSignal(signal(rate=rate)[at], rate, label=LEADS[at], physical_dimension="mV")
        for at, rate in enumerate(rates)
    ]
    edfio.Edf(signals).write(tmp_path / "r.edf")
    np.testing.assert_allclose(strips(tmp_path / "r.edf"), clean, atol=0.02)


def test_a_tables_list_replaces_the_headers_and_a_single_column_adds_to_it(tmp_path):
    write_wfdb(tmp_path / "r", comments=[f"Dx: {AF}"])
    for table, expected in [("record,dx\nr,RBBB", "RBBB"), ("record,RBBB\nr,1", "AF RBBB")]:
        (tmp_path / "t.csv").write_text(table)
        assert diagnoses(tmp_path) == [expected]


def test_what_a_table_leaves_open_is_unknown(ward):
    (ward / "t.csv").write_text("record,AF,heart_axis\n001,1,ALAD\n002,0,\n003,,MID\n")
    assert diagnoses(ward) == ["AF LAD", "LAD? RAD?", "AF?"]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("001,1.64889E+08,a", "text column"),
        ("001,atrial fibrilation,a", "unknown diagnosis 'atrial fibrilation'"),
        ("001,AF?,a", "unknown diagnosis"),
        ("001,~,a", "too noisy"),
        ("001,,a", "unlabelled"),
        ("001,AF,a\n001,AF,b", "more than one patient"),
    ],
)
def test_a_doubtful_label_costs_its_record_and_is_never_guessed(ward, row, reason):
    (ward / "t.csv").write_text(f"record,dx,patient\n{row}\n002,AF,c\n003,AF,d\n")
    found = check_folder(ward)
    assert len(found.records) == 2
    assert reason in found.skipped[0].reason


def test_a_row_that_fits_two_records_labels_neither(ward):
    shutil.copytree(ward / "2024", ward / "2025")
    (ward / "t.csv").write_text("record,dx\n001,AF\n2025/002,AF\n")
    (ward / "2024/t.csv").write_text("record,dx\n003,AF\n")
    assert [record.record for record in check_folder(ward).records] == ["2024/003", "2025/002"]


def test_a_table_in_utf_16_says_how_to_save_it(ward):
    (ward / "t.csv").write_text("record,dx\n001,AF\n", "utf-16")
    with pytest.raises(FedwardenError, match="CSV UTF-8"):
        check_folder(ward)


def test_a_diagnosis_that_a_site_never_codes_is_unknown_there(tmp_path):
    for name, codes in {"a": AF, "b": NSR, "c": f"{AF}, 164873001"}.items():
        write_wfdb(tmp_path / name, comments=[f"Dx: {codes}"])
    labels = load_task("ecg12:AF,RBBB,164873001").everything(tmp_path).y
    assert sorted(labels.tolist()) == [[0, UNKNOWN, 0], [1, UNKNOWN, 0], [1, UNKNOWN, 1]]


def test_a_premature_beat_may_lie_outside_the_strip_of_a_long_record(tmp_path):
    write_wfdb(tmp_path / "long", np.tile(signal(), 3), [f"Dx: 427172004,{AF}"])
    write_wfdb(tmp_path / "short", signal()[:, :3000], [f"Dx: 427172004,{AF}"])
    assert diagnoses(tmp_path) == ["AF PVC?", "AF PVC"]


@pytest.mark.parametrize(
    ("spec", "message"), [("ecg12:", "after the colon"), ("ecg12:AF,AFIB", "twice"), ("ecg12:AF,12", "'12'")]
)
def test_a_federations_own_classes_are_checked(spec, message):
    with pytest.raises(FedwardenError, match=message):
        load_task(spec)
