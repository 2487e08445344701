import tracemalloc

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy import ndimage

from dn50_jax import UserError
from dn50_jax.images import list_planes, read_picture, read_planes, read_rgb
from tests.helpers import photo
from tests.images.stand_in import StandIn, process

MOVED = ("StripOffsets", "StripByteCounts", "TileOffsets", "TileByteCounts")


def samples(shape, dtype, top=None):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(40, 100, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, top or np.iinfo(dtype).max, shape, dtype)


def written(tmp_path, pixels, name="a.tif", **options):
    tifffile.imwrite(tmp_path / name, pixels, **options)
    return tmp_path / name


def all_but_pixels(path):
    with tifffile.TiffFile(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        tags = [{t.name: repr(t.value) for t in p.tags if t.name not in MOVED} for p in pages]
        series = [(s.kind, s.axes, s.shape, s.dtype, len(s.levels)) for s in tiff.series]
        return tiff.byteorder, tiff.is_bigtiff, series, tags


def assert_only_pixels_changed(path, expected):
    result = process(path)
    np.testing.assert_array_equal(tifffile.imread(result), expected, strict=True)
    assert all_but_pixels(result) == all_but_pixels(path)
    return result


@st.composite
def scientific_files(draw):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    kind = one_of("imagej", "ome", "shaped")
    wide = () if kind == "imagej" else ("i1", "i4", "u4", "f8")
    dtype = one_of("u1", "u2", "i2", "f4", *wide)
    layout = one_of("YX", "YXS") if kind == "imagej" else one_of("YX", "YXS", "SYX")
    layout = "YX" if kind == "imagej" and dtype != "u1" else layout
    is_rgb = "S" in layout and (kind != "shaped" or draw(st.booleans()))
    axes = "".join(axis for axis in "TZC" if draw(st.booleans())) + layout
    lengths = {"Y": one_of(9, 16, 37), "X": one_of(11, 32), "S": 3 if is_rgb else one_of(2, 3, 5)}
    compression = one_of(None, "zlib", "lzw", "zstd", "packbits", "lzma")
    options = {
        kind: True,
        "bigtiff": kind != "imagej" and draw(st.booleans()),
        "byteorder": one_of("<", ">"),
        "photometric": "rgb" if is_rgb else "minisblack",
        "planarconfig": {"YXS": "contig", "SYX": "separate"}.get(layout),
        "compression": compression,
        "predictor": compression is not None and draw(st.booleans()),
        "resolution": (1 / 0.325, 1 / 0.65),
        "extratags": [(33432, "s", 0, "© Zoë".encode(), True), (65000, "d", 2, (1.5, 2.5), True)],
        "metadata": {"axes": axes, "PhysicalSizeX": 0.325, "unit": "um", "spacing": 0.5},
    } | one_of({}, {"rowsperstrip": 4}, {"tile": (16, 16)})
    return samples([lengths.get(axis) or one_of(2, 3) for axis in axes], dtype), axes, options


@settings(max_examples=80)
@given(scientific_files())
def test_shape_type_axes_and_metadata_survive(tmp_path_factory, case):
    pixels, axes, options = case
    path = written(tmp_path_factory.getbasetemp(), pixels, **options)
    assert_only_pixels_changed(path, np.flip(pixels, axes.index("Y")))


@pytest.mark.parametrize(
    ("count", "options", "shown"),
    [
        (2, {"photometric": "minisblack"}, [1, 1]),
        (3, {"photometric": "minisblack"}, [1, 1, 1]),
        (4, {"photometric": "minisblack"}, [1, 1, 1, 1]),
        (2, {"photometric": "minisblack", "extrasamples": ["unassalpha"]}, [2]),
        (4, {"photometric": "rgb"}, [4]),
        (5, {"photometric": "rgb", "extrasamples": ["unassalpha", "unspecified"]}, [4, 1]),
    ],
)
def test_only_colours_are_denoised_together(tmp_path, count, options, shown):
    path = written(tmp_path, samples((9, 11, count), "u1"), planarconfig="contig", **options)
    process(path, denoiser=(denoiser := StandIn()))
    assert [noisy.pixels.shape for noisy in denoiser.seen] == [(9, 11, n) for n in shown]


@pytest.mark.parametrize(("count", "metadata"), [(2, {}), (12, {"axes": "YXC"})])
def test_an_array_saved_with_channels_last_is_not_taken_for_a_stack(tmp_path, count, metadata):
    pixels = samples((20, 24, count), "u2")
    path = written(tmp_path, pixels, metadata=metadata, compression="zlib")
    assert_only_pixels_changed(path, pixels[::-1])
    assert list_planes(path) == [(20, 24, n) for n in range(count)]


@pytest.mark.parametrize("options", [{}, {"rowsperstrip": 4}])
@pytest.mark.parametrize("bits", [4, 10, 12, 14])
def test_packed_samples_stay_packed_and_in_range(tmp_path, bits, options):
    pixels = samples((2, 9, 11), "u1" if bits < 8 else "u2", top=2**bits)
    path = written(tmp_path, pixels, bitspersample=bits, **options)
    assert_only_pixels_changed(path, pixels[:, ::-1])
    brighter = tifffile.imread(process(path, denoiser=StandIn(lambda x: x + 2 ** (bits - 1))))
    np.testing.assert_array_equal(brighter, np.minimum(pixels + 2 ** (bits - 1), 2**bits - 1))


def test_each_channel_of_a_stack_has_one_range(tmp_path):
    pixels = samples((3, 2, 24, 24), "u2", top=100)
    pixels[1] += 200
    pixels[:, 1] += 5000
    path = written(tmp_path, pixels, imagej=True, metadata={"axes": "TCYX"})
    process(path, denoiser=(denoiser := StandIn()))
    assert [noisy.value_range for noisy in denoiser.seen] == [(0, 299), (5000, 5299)] * 3
    assert [plane.channel for plane in list_planes(path)] == [0, 1] * 3
    np.testing.assert_array_equal(next(read_planes(path, [3]))[..., 0], pixels[1, 1])


def test_each_channel_of_a_stack_has_one_kind_of_noise(tmp_path):
    draws = np.random.default_rng(0).normal(0, 200, (2, 3, 64, 64))
    white, grainy = draws[0], ndimage.gaussian_filter(3 * draws[1], (0, 1, 1))
    noise = np.stack([[*white[:2], grainy[2]], [*grainy[:2], white[2]]], 1)
    pixels = (noise + 8.0 * photo()[..., 1] + 2000).astype("u2")
    path = written(tmp_path, pixels, imagej=True, metadata={"axes": "TCYX"})
    process(path, denoiser=(denoiser := StandIn()))
    shares = [noisy.real_share for noisy in denoiser.seen]
    assert shares == shares[:2] * 3
    assert shares[0] < 0.5 < shares[1]


@pytest.mark.parametrize("options", [{"truncate": True}, {"compression": "zstd"}])
def test_memory_follows_a_plane(tmp_path, options):
    """ImageJ describes only the first page of a very large stack, as `truncate` does."""
    pixels = samples((128, 128, 256), "u2", top=4096)
    path = written(tmp_path, pixels, imagej=True, metadata={"axes": "TYX"}, **options)
    denoiser = StandIn()
    denoiser.seen = type("Forgetful", (), {"append": id})()
    process(written(tmp_path, pixels[:2], "warm_up.tif", **options))
    tracemalloc.start()
    result = process(path, denoiser=denoiser)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes / 3
    np.testing.assert_array_equal(tifffile.imread(result), pixels[:, ::-1])


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate", "packbits", "raw"])
@pytest.mark.parametrize("change", [np.zeros_like, lambda x: samples(x.shape, "u1")])
def test_libtiff_reads_a_result_that_shrank_or_grew(tmp_path, compression, change):
    first = Image.fromarray(photo() // 16 * 16)
    first.save(
        path := tmp_path / "a.tif",
        compression=compression,
        save_all=True,
        append_images=[first],
        strip_size=1000,
    )
    with Image.open(process(path, denoiser=StandIn(change))) as result:
        for page in range(2):
            result.seek(page)
            np.testing.assert_array_equal(result, change(photo()))


@pytest.mark.parametrize("compression", ["jpeg", "webp", "jpeg2000", "lerc"])
def test_a_lossy_compression_is_not_applied_again(tmp_path, caplog, compression):
    path = written(tmp_path, photo(), compression=compression, tile=(32, 32))
    expected = tifffile.imread(path)[::-1]
    np.testing.assert_array_equal(tifffile.imread(result := process(path)), expected)
    with Image.open(result) as other_reader:
        np.testing.assert_array_equal(other_reader, expected)
        assert not {"YCbCrSubSampling", "ReferenceBlackWhite"} & set(other_reader.tag_v2.named())
    assert f"Deflate, in place of {compression.upper()}" in caplog.text


def camera_exif():
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: "Maker", ExifTags.Base.Copyright: "Zo--"})
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ISOSpeedRatings: 6400}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    return exif.tobytes()


@pytest.mark.parametrize("names", ["a.tif b.tif", "a.jpg b.tif", "a.tif b.png"])
def test_credits_and_camera_settings_survive(tmp_path, names):
    source, target = (tmp_path / name for name in names.split())
    Image.fromarray(photo()).save(source, exif=camera_exif(), dpi=(300, 300))
    source.write_bytes(source.read_bytes().replace(b"Zo--", "Zoë".encode()))
    with Image.open(process(source, target)) as result:
        exif = result.getexif()
        assert result.info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert exif[ExifTags.Base.Make] == "Maker"
        assert exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeedRatings] == 6400
        assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
    assert "Zoë".encode() in target.read_bytes()


@pytest.mark.parametrize(("dtype", "no_data"), [("i2", -9999), ("f4", -9999), ("f4", np.nan)])
def test_a_map_keeps_its_place_and_its_gaps(tmp_path, dtype, no_data):
    pixels = photo()[..., 0].astype(dtype)
    pixels[:5, :9] = pixels[-5:, :9] = no_data
    tags = [
        (33550, "d", 3, (30, 30, 0), True),
        (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633), True),
        (42113, "s", 0, str(no_data), True),
    ]
    path = written(tmp_path, pixels, extratags=tags, tile=(16, 16), compression="zlib")
    assert_only_pixels_changed(path, pixels[::-1])
    process(path, denoiser=(denoiser := StandIn()))
    assert denoiser.seen[0].pixels.min() >= 0


def test_a_scale_is_never_written_falsely_or_dropped_in_silence(tmp_path, caplog):
    scale = {"resolution": (1 / 0.325,) * 2, "metadata": {"unit": "um"}}
    path = written(tmp_path, photo()[..., 0], imagej=True, **scale)
    with Image.open(process(path, tmp_path / "a.png")) as result:
        assert "dpi" not in result.info
    assert "lacks the original's scale" in caplog.text


@pytest.mark.parametrize("thumbnail_first", [False, True])
def test_the_picture_is_denoised_and_its_thumbnail_stays(tmp_path, thumbnail_first):
    pages = [(photo(), {}), (photo()[::5, ::5], {"subfiletype": 1})][
        :: -1 if thumbnail_first else 1
    ]
    with tifffile.TiffWriter(path := tmp_path / "a.tif", shaped=False) as tiff:
        tiff.write(pages[0][0], subifds=int(thumbnail_first), **pages[0][1])
        tiff.write(pages[1][0], **pages[1][1])
    np.testing.assert_array_equal(read_rgb(result := process(path)), photo()[::-1])
    assert all_but_pixels(result) == all_but_pixels(path)


def test_a_pyramid_is_built_again_from_the_result(tmp_path):
    pixels = samples((2, 32, 32), "u2")
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(pixels, subifds=1, compression="zlib", metadata={"axes": "CYX"})
        tiff.write(pixels[:, ::2, ::2], subfiletype=1, compression="zlib")
    result = assert_only_pixels_changed(path, pixels[:, ::-1])
    means = pixels[:, ::-1].reshape(2, 16, 2, 16, 2).mean((2, 4))
    np.testing.assert_allclose(tifffile.imread(result, level=1), means, atol=0.51)


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_of_all_sizes_are_pictures_of_their_own(tmp_path, metadata):
    pages = [photo(), photo(32, 32), photo(9, 11)[..., 0], photo(16, 16)[..., 0] > 99]
    for page in pages:
        written(tmp_path, page, append=True, metadata=metadata)
    with tifffile.TiffFile(process(tmp_path / "a.tif")) as result:
        for page, before in zip(result.pages, pages, strict=True):
            np.testing.assert_array_equal(
                page.asarray(), before if before.dtype == bool else before[::-1]
            )


def test_imagejs_colour_table_stays_but_a_palette_becomes_rgb(tmp_path):
    grey, green = photo()[..., 0], np.outer([0, 257, 0], np.arange(256)).astype("u2")
    assert_only_pixels_changed(written(tmp_path, grey, imagej=True, colormap=green), grey[::-1])
    palette = samples((3, 256), "u2")
    path = written(tmp_path, grey, imagej=True, colormap=palette)
    np.testing.assert_array_equal(read_rgb(process(path)), (palette.T >> 8)[grey[::-1]])


def ome_xml(own, files):
    """Two channels in each file, which is named beside each plane, as Bio-Formats does."""
    planes = "".join(
        f'<TiffData FirstC="{c}" FirstT="{t}" IFD="{c}"><UUID FileName="{name}">urn:uuid:{t}</UUID>'
        "</TiffData>"
        for t, name in enumerate(files)
        for c in range(2)
    )
    uuid = "" if own is None else f'UUID="urn:uuid:{own}"'
    return (
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {uuid}>'
        f'<Image><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="11" SizeY="9" SizeC="2" '
        f'SizeZ="1" SizeT="{len(files)}" PhysicalSizeXUnit="µm">{planes}</Pixels></Image></OME>'
    ).encode()


@pytest.mark.parametrize("own", [0, None])
def test_a_renamed_ome_tiff_does_not_point_at_its_original(tmp_path, own):
    pixels, options = samples((2, 9, 11), "u2"), {"metadata": None}
    path = written(
        tmp_path, pixels, "a&b.tif", description=ome_xml(own, ["a&amp;b.tif"]), **options
    )
    with tifffile.TiffFile(process(path, tmp_path / "clean é.tif")) as result:
        assert result.ome_metadata.encode() == ome_xml(own, ["clean é.tif"])
        np.testing.assert_array_equal(result.asarray(), pixels[:, ::-1])


@pytest.mark.parametrize("has_uuid", [True, False])
def test_each_file_of_an_ome_set_keeps_its_channels_apart(tmp_path, has_uuid):
    pixels, names = samples((2, 2, 9, 11), "u2"), ["0.ome.tif", "1.ome.tif"]
    for time, name in enumerate(names):
        xml = ome_xml(time if has_uuid else None, names)
        path = written(tmp_path, pixels[time], name, description=xml, metadata=None)
        assert [plane.channel for plane in list_planes(path)] == [0, 1]
        result = process(path)
    np.testing.assert_array_equal(tifffile.imread(result), pixels[:, :, ::-1])


def test_photoshops_layers_are_told_to_be_noisy_still(tmp_path, caplog):
    path = written(tmp_path, photo(), extratags=[(37724, "B", 8, b"8BIMLayr", True)])
    assert_only_pixels_changed(path, photo()[::-1])
    assert "layers, which are still noisy" in caplog.text


@pytest.mark.parametrize("compression", [None, "lzw", "jpeg"])
def test_a_stack_without_noise_is_copied(tmp_path, caplog, compression):
    path = written(tmp_path, np.stack([photo()] * 2), compression=compression)
    assert process(path, denoiser=StandIn(np.copy, removed=0)).read_bytes() == path.read_bytes()
    assert "Deflate" not in caplog.text


def test_a_stack_is_not_cut_down_to_another_format(tmp_path, caplog):
    assert process(written(tmp_path, samples((2, 9, 11), "u2")), tmp_path / "a.png") is None
    assert "cannot hold 2 pages or separate channels; write TIFF" in caplog.text


def test_the_reference_cases_change_only_in_their_pixels(tmp_path, caplog, reference_data):
    cases = reference_data / "cases"
    for path in (*cases.glob("tiff/noisy/*"), *cases.glob("odd/*thumbnail*")):
        result = process(path, tmp_path / path.name)
        assert all_but_pixels(result) == all_but_pixels(path)
        for before, after in zip(read_planes(path), read_planes(result), strict=True):
            assert min(before.shape[:2]) > 64
            np.testing.assert_array_equal(after, before[::-1], strict=True)
    assert process(cases / "odd/cut_short.tif", tmp_path / "cut.tif") is None
    assert caplog.text.count("\n") == 1


def cut(content, page):
    return content[: page.dataoffsets[2]]


def zeroed_tile(content, page):
    offset, count = page.dataoffsets[1], page.databytecounts[1]
    return content[:offset] + bytes(count) + content[offset + count :]


def absent_tile(content, page):
    offset = page.tags["TileByteCounts"].valueoffset
    return content[:offset] + bytes(4) + content[offset + 4 :]


def lost_pages(content, page):
    return content[: page.offset]


@pytest.mark.parametrize("compression", ["zlib", "lzw", "zstd", "packbits", "jpeg"])
@pytest.mark.parametrize("damage", [cut, zeroed_tile, absent_tile, lost_pages])
def test_damage_is_refused_and_leaves_nothing(tmp_path, caplog, damage, compression):
    options = {"tile": (32, 32), "compression": compression, "metadata": None}
    path = written(tmp_path, np.stack([photo()] * 2), **options)
    with tifffile.TiffFile(path) as tiff:
        content = damage(path.read_bytes(), tiff.pages[1])
    path.write_bytes(content)
    assert process(path) is None
    assert "is damaged" in caplog.text
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"truncate": True}])
def test_a_stack_that_is_cut_short_is_refused(tmp_path, caplog, options):
    path = written(tmp_path, samples((6, 40, 50), "u2"), **options)
    path.write_bytes(path.read_bytes()[:15_000])
    assert process(path) is None
    assert "is damaged" in caplog.text


def test_other_commands_get_a_pictures_own_type_or_a_refusal(tmp_path):
    path = written(tmp_path, pixels := samples((9, 11), "f4"))
    np.testing.assert_array_equal(read_picture(path).pixels[..., 0], pixels, strict=True)
    with pytest.raises(UserError, match="float32 samples"):
        read_rgb(path)
    with pytest.raises(UserError, match="2 pages or separate channels"):
        read_picture(written(tmp_path, np.stack([pixels] * 2)))
