"""A stand-in for IDC's index of NLST series."""

import idc_index_data
import pandas as pd


def use_index(monkeypatch, folder, series):
    """`series` holds (pid, screen, uid, slices, image type, thickness)."""
    rows = [
        {
            "collection_id": "nlst",
            "Modality": "CT",
            "analysis_result_id": None,
            "PatientID": str(pid),
            "StudyInstanceUID": f"1.{pid}.{screen}",
            "SeriesInstanceUID": uid,
            "SeriesDescription": f"{screen},{kind},GE,LS16,BONE,{'1,024' if slices % 2 else 360},{mm},120,80,na,1.5",
            "instanceCount": slices,
            "series_size_MB": slices / 2,
            "series_aws_url": f"s3://bucket/{uid}/*",
        }
        for pid, screen, uid, slices, kind, mm in series
    ]
    pd.DataFrame(rows).to_parquet(folder / "index.parquet")
    monkeypatch.setattr(idc_index_data, "IDC_INDEX_PARQUET_FILEPATH", folder / "index.parquet")
