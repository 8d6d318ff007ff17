"""The estimate for an unknown model must cover a small vocabulary, which spells other scripts in bytes."""

import pytest

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.models.catalog import resolve_model
from handoff_service.models.tokens import count_tokens, exact_counter
from tests.support import needs
from tests.support.llama import TOKENIZER


@pytest.mark.parametrize(
    "text",
    [
        "请把订单服务里的重试次数改成三次，并且不要改动数据库的结构。",
        "注文サービスの再試行回数を三回に変えて、データベースの構造は変えないでください。",
        "주문 서비스의 재시도 횟수를 세 번으로 바꾸고 데이터베이스 구조는 건드리지 마세요.",
        "Измените число повторов в службе заказов на три и не трогайте структуру базы данных.",
        "ऑर्डर सेवा में दोबारा कोशिश की संख्या तीन कर दीजिए और डेटाबेस का ढांचा मत बदलिए।",
        "غيّر عدد المحاولات في خدمة الطلبات إلى ثلاث ولا تغيّر بنية قاعدة البيانات.",
        "เปลี่ยนจำนวนครั้งที่ลองใหม่ในบริการคำสั่งซื้อเป็นสามครั้ง และอย่าแก้โครงสร้างฐานข้อมูล",
    ],
    ids=["chinese", "japanese", "korean", "russian", "hindi", "arabic", "thai"],
)
def test_the_estimate_is_not_under_the_real_count(text):
    needs.require(TOKENIZER.exists(), "the test model's tokenizer")
    estimate = TokenCounter(resolve_model("a-model-nobody-knows", {}), count_tokens).text(text)
    assert estimate / 2.5 <= exact_counter(str(TOKENIZER))(text) <= estimate
