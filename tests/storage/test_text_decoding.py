import pytest

from jaxnn.storage.text_decoding import open_as_utf8

WESTERN_WORDS = "°C µg/m³ café à £ € España naïve Größe Tromsø Jyväskylä coração it’s Þórður"


def decode_file(directory, content, encoding=None):
    path = directory / "table.csv"
    path.write_bytes(content)
    with open_as_utf8(path, encoding) as file:
        return file.read().decode("utf-8-sig")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *(("cp1252", word) for word in WESTERN_WORDS.split()),
        ("cp1250", "Wrocław Poznań Białystok"),
        ("cp1251", "Москва Казань Пермь"),
        ("cp1253", "Αθήνα Πάτρα"),
        ("cp1254", "İstanbul Muğla Eskişehir"),
        ("cp932", "東京 大阪 名古屋"),
        ("cp932", "トヨタ ホンダ"),
        ("gbk", "北京 上海 广州"),
        ("cp949", "서울 부산 대구"),
        ("big5", "台北 高雄 台中"),
        ("utf-8", "東京 é"),
        ("utf-16", "東京 é"),
    ],
)
@pytest.mark.parametrize("row_count", [1, 50_000])
def test_encoding_is_detected_from_few_late_words(tmp_path, encoding, words, row_count):
    text = "city,y\n" + "x,1.25\n" * row_count + "".join(f"{word},2\n" for word in words.split())
    assert decode_file(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["koi8-r", "cp866", "utf-16-be", "utf-32", "UTF8"])
def test_encoding_option_overrides_detection(tmp_path, encoding):
    text = "пол,y\nм,1\nж,2\n"
    assert decode_file(tmp_path, text.encode(encoding), encoding) == text
