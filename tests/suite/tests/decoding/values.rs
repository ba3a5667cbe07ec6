//! The texts of each SQL type's values: ordinary ones at random, and the odd ones by name.

use fastrand::Rng;

pub struct Values {
    /// Makes a value that the client must parse by itself.
    pub ordinary: fn(&mut Rng) -> String,
    /// Extremes, unusual forms, and text that is no value at all.
    pub odd: &'static [&'static str],
}

pub const INTEGERS: Values = Values {
    ordinary: |rng| rng.i16(..).to_string(),
    odd: &[
        "0",
        "-0",
        "+1",
        " 1",
        "1.0",
        "1_000",
        "0x1f",
        "",
        "32767",
        "-32768",
        "32768",
        "2147483647",
        "-2147483648",
        "2147483648",
        "9223372036854775807",
        "-9223372036854775808",
        "9223372036854775808",
    ],
};

pub const FLOATS: Values = Values {
    ordinary: |rng| format!("{}e{}", rng.i64(..), rng.i8(-40..15)),
    odd: &[
        "0",
        "-0",
        "NaN",
        "Infinity",
        "-inf",
        "1e-45",
        "1.17549435e-38",
        "3.4028235e38",
        "1e39",
        "5e-324",
        "1e-400",
        "1.7976931348623157e308",
        "1e309",
        ".5",
        "5.",
        "7.038531e-26",
    ],
};

pub const BOOLEANS: Values = Values {
    ordinary: |rng| rng.bool().to_string(),
    odd: &["t", "f", "yes", "T", "2"],
};

fn words(rng: &mut Rng) -> String {
    const PIECES: [&str; 16] = [
        "a", "NULL", "null", " ", ",", "\"", "\\", "(", ")", "{", "}", "'", "\n", "\t", "é", "🦀",
    ];
    let count = rng.usize(..6);
    (0..count).map(|_| PIECES[rng.usize(..16)]).collect()
}

pub const TEXTS: Values = Values {
    ordinary: words,
    odd: &["", "NULL", "\u{1}", "\u{b}", "\u{a0}", "()", "\"\"", "\\\\"],
};

pub const BYTES: Values = Values {
    ordinary: |rng| {
        let bytes: Vec<u8> = (0..rng.usize(..20)).map(|_| rng.u8(..)).collect();
        format!(r"\x{}", hex::encode(bytes))
    },
    odd: &[
        "", r"\x", r"\x5c78", r"\x0", r"\x00 ff", r"\X00", r"\\x", r"\377", r"\400", r"\", "é",
    ],
};

pub const UUIDS: Values = Values {
    ordinary: |rng| uuid::Uuid::from_u128(rng.u128(..)).to_string(),
    odd: &[
        "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
        "00000000000000000000000000000000",
        "{00000000-0000-0000-0000-000000000001}",
        "urn:uuid:00000000-0000-0000-0000-000000000001",
    ],
};

fn document(rng: &mut Rng, depth: u8) -> serde_json::Value {
    let count = rng.usize(..4);
    match rng.u8(..if depth < 3 { 8 } else { 5 }) {
        0 => serde_json::Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (f64::from(rng.i16(..)) / 8.0).into(),
        4 => words(rng).into(),
        5 => (0..count).map(|_| document(rng, depth + 1)).collect(),
        _ => (0..count)
            .map(|_| (rng.u8(..).to_string(), document(rng, depth + 1)))
            .collect(),
    }
}

pub const DOCUMENTS: Values = Values {
    ordinary: |rng| document(rng, 0).to_string(),
    odd: &[
        r#"{"a": 1, "a": 2}"#,
        r#"{"b": 1, "a": 2}"#,
        r#"{"aa": 1, "b": 2}"#,
        r#"{"é": 1, "\"": 2}"#,
        r#"{"a":1}"#,
        r#""\u0000""#,
        r#""\u0001""#,
        r#""\ud800""#,
        r#""\/""#,
        "1e2",
        "1e400",
        "-0",
        "-0.0",
        "1.10",
        "01",
        " 1",
        "[1,]",
        "18446744073709551616",
        "",
    ],
};

pub const DECIMALS: Values = Values {
    ordinary: |rng| {
        let whole = rng.i64(-9999..9999) * 10_i64.pow(rng.u32(..12));
        let fraction: String = (0..rng.u8(..12))
            .map(|_| ['0', '0', '1', '9'][rng.usize(..4)])
            .collect();
        format!("{whole}.{fraction}")
    },
    odd: &[
        "0",
        "0.000",
        "-0.00",
        "NaN",
        "Infinity",
        "-Infinity",
        "1e4",
        "1e-28",
        "1e-29",
        "1e28",
        "1e1000",
        "1e-1000",
        "007.50",
        "+1",
        ".5",
        "5.",
        "9999999999999999999999999999",
        "79228162514264337593543950335",
        "79228162514264337593543950336",
        "7.9228162514264337593543950335",
        "9999.999999999999999999999999",
        "0.000000000000000000000001",
        "1.0000000000000000000000000000000000",
    ],
};

fn date(rng: &mut Rng) -> String {
    format!(
        "{:04}-{:02}-{:02}",
        rng.u16(2..9999),
        rng.u8(1..=12),
        rng.u8(1..=28)
    )
}

fn clock(rng: &mut Rng) -> String {
    let fraction = rng.u32(..10_u32.pow(rng.clone().u32(..7)));
    format!(
        "{:02}:{:02}:{:02}.{fraction}",
        rng.u8(..24),
        rng.u8(..60),
        rng.u8(..60)
    )
}

pub const DATES: Values = Values {
    ordinary: date,
    odd: &[
        "infinity",
        "-infinity",
        "0001-01-01",
        "0001-12-31 BC",
        "4713-01-01 BC",
        "0000-01-01",
        "9999-12-31",
        "10000-01-01",
        "5874897-12-31",
        "2024-02-29",
        "2023-02-29",
        "1582-10-10",
    ],
};

pub const CLOCKS: Values = Values {
    ordinary: clock,
    odd: &[
        "00:00:00",
        "24:00:00",
        "23:59:60",
        "23:59:59.999999",
        "23:59:59.9999995",
        "01:02",
    ],
};

pub const TIMESTAMPS: Values = Values {
    ordinary: |rng| format!("{} {}", date(rng), clock(rng)),
    odd: &[
        "infinity",
        "-infinity",
        "0001-01-01 00:00:00+00",
        "0001-01-01 00:00:00+15:59:59",
        "0001-12-31 23:59:59+00 BC",
        "0000-01-01 00:00:00+00",
        "9999-12-31 23:59:59.999999+00",
        "9999-12-31 23:59:59-01",
        "294276-12-31 23:59:59+00",
        "2016-12-31 23:59:60+00",
        "2024-02-03 24:00:00+00",
        "2024-02-03 04:05:06.9999995+00",
        "2024-02-03 04:05:06-00:30",
        "2024-02-03 04:05:06+16",
        "2024-02-03 04:05:06",
    ],
};

pub const ODD_ARRAYS: [&str; 14] = [
    "{}",
    "{NULL}",
    "{null}",
    "{{NULL},{NULL}}",
    "[0:0]={NULL}",
    "[1:1]={NULL}",
    "{ }",
    "{,}",
    "{NULL,}",
    "{ NULL }",
    r#"{"NULL"}"#,
    r#"{""}"#,
    r#"{"1"2}"#,
    "{1} ",
];

/// The text with one character dropped, replaced or added.
pub fn mutate(rng: &mut Rng, text: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    let at = rng.usize(..=characters.len());
    let end = (at + rng.usize(..2)).min(characters.len());
    let added = rng
        .choice(r#"0169-+.:, e"\{}"#.as_bytes())
        .filter(|_| rng.u8(..4) > 0);
    characters.splice(at..end, added.map(|byte| char::from(*byte)));
    characters.into_iter().collect()
}
