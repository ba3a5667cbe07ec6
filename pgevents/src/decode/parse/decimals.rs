//! `numeric`. It reaches sqlx in groups of four digits, which shows in the values that sqlx makes.

use super::parser;

const GROUP: usize = 4;

/// A number in the form `-12.50`.
struct Digits<'a> {
    sign: &'a str,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Digits<'a> {
    /// `None` too if it has more than `most` digits once its fraction fills its last group.
    fn split(text: &'a str, most: usize) -> Option<Self> {
        let (sign, number) = text.split_at(usize::from(text.starts_with('-')));
        let whole_length = number.bytes().take_while(u8::is_ascii_digit).count();
        let (whole, fraction) = match number.split_at(whole_length) {
            ("", _) => return None,
            (whole, "") => (whole, ""),
            (whole, rest) => (whole, rest.strip_prefix('.')?),
        };
        let fits = whole.len() + fraction.len().next_multiple_of(GROUP) <= most;
        (fits && fraction.bytes().all(|byte| byte.is_ascii_digit())).then_some(Self {
            sign,
            whole,
            fraction,
        })
    }
}

#[cfg(feature = "rust_decimal")]
parser!(sqlx::types::Decimal, "numeric", |text| {
    // sqlx adds the groups up as decimals, which is exact while the sum has at most 28 digits.
    let number = Digits::split(text, 28)?;
    let digits = number.whole.bytes().chain(number.fraction.bytes());
    let magnitude = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    let mantissa = match number.sign {
        // sqlx gives a zero no scale.
        _ if magnitude == 0 => return Some(Self::ZERO),
        "-" => -magnitude,
        _ => magnitude,
    };
    Self::try_from_i128_with_scale(mantissa, number.fraction.len().try_into().ok()?).ok()
});

#[cfg(feature = "bigdecimal")]
parser!(sqlx::types::BigDecimal, "numeric", |text| {
    let Digits {
        sign,
        whole,
        fraction,
    } = Digits::split(text, 1000)?;
    // sqlx keeps whole groups, less those of zeros at the end: 1.5 is 15000e-4, and 20000 is 2e4.
    let scale = fraction.len().next_multiple_of(GROUP);
    let digits = format!("{whole}{fraction:0<scale$}");
    let Some(last) = digits.rfind(|digit| digit != '0') else {
        return Some(0.into());
    };
    let zeros = (digits.len() - last - 1) / GROUP * GROUP;
    let exponent = zeros.cast_signed() - scale.cast_signed();
    let kept = &digits[..digits.len() - zeros];
    format!("{sign}{kept}e{exponent}").parse().ok()
});
