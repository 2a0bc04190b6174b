"""One made-up resting ECG in each of the formats that hospitals have."""

import edfio
import numpy as np
import pydicom
import wfdb
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.signal import resample

from fedwarden.tasks.ecg12.resting import LEADS
from fedwarden.tasks.ecg12.synthetic import make_up

TWELVE_LEAD = "1.2.840.10008.5.1.4.1.1.9.1.1"
LEAD_CODES = (1, 2, 61, 62, 63, 64, 3, 4, 5, 6, 7, 8)


def signal(seed=0, rate=500):
    """(12, samples) in mV."""
    return resample(make_up(np.random.default_rng(seed))[0], 10 * rate, axis=1)


def write_wfdb(path, values=None, comments=(), names=LEADS, rate=500):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = signal() if values is None else values
    options = {"channel_names": list(names), "units": ["mV"] * len(names), "comments": list(comments)}
    wfdb.write_signals(path, values.T, fs=rate, kind="physical", formats="16", **options)
    return path.with_suffix(".hea")


def write_edf(path, values=None, patient="X", rate=500):
    values = signal() if values is None else values
    leads = [
        edfio.EdfSignal(1000 * lead, rate, label=f"ECG {name}", physical_dimension="uV")
        for name, lead in zip(LEADS, values, strict=True)
    ]
    edfio.Edf(leads, patient=edfio.Patient(code=patient), annotations=()).write(path)
    return path


def write_dicom(path, values=None, patient="", name="", rate=500):
    """With a group of median beats first, and the leads' names in German."""
    values = signal() if values is None else values
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    data.SOPClassUID, data.SOPInstanceUID = TWELVE_LEAD, pydicom.uid.generate_uid()
    data.PatientID, data.PatientName = patient, name
    data.WaveformSequence = [_group(values[:, :rate], rate), _group(values, rate)]
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def _group(values, rate):
    group = Dataset()
    group.NumberOfWaveformChannels, group.NumberOfWaveformSamples = values.shape
    group.SamplingFrequency, group.WaveformBitsAllocated = rate, 16
    group.WaveformSampleInterpretation = "SS"
    group.ChannelDefinitionSequence = []
    for code in LEAD_CODES:
        channel = Dataset()
        channel.ChannelSourceSequence = [_code(f"5.6.3-9-{code}", "Ableitung")]
        channel.ChannelSensitivity, channel.ChannelSensitivityUnitsSequence = 2.5, [_code("uV", "microvolt")]
        group.ChannelDefinitionSequence.append(channel)
    group.WaveformData = np.rint(values.T * 400).astype("<i2").tobytes()
    return group


def _code(value, meaning):
    code = Dataset()
    code.CodeValue, code.CodeMeaning = value, meaning
    return code
