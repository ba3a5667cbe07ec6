//! Rows of three shapes, each stored in a table named `items`.

use pgevents::PgEvent;

use crate::fixture::Shape;

#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
pub struct Narrow {
    id: i64,
    #[expect(dead_code, reason = "every column is decoded, used or not")]
    quantity: i32,
}

impl Shape for Narrow {
    fn columns() -> String {
        "(id % 9)::integer AS quantity".to_owned()
    }

    fn id(&self) -> i64 {
        self.id
    }
}

/// One megabyte of text that barely compresses.
#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
pub struct Large {
    id: i64,
    #[expect(dead_code, reason = "every column is decoded, used or not")]
    body: String,
}

impl Shape for Large {
    fn columns() -> String {
        "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 31250) AS n) AS body"
            .to_owned()
    }

    fn id(&self) -> i64 {
        self.id
    }
}

macro_rules! wide {
    ($($number:ident)*; $($text:ident)*) => {
        /// One hundred columns.
        #[derive(Debug, sqlx::FromRow, PgEvent)]
        #[pg_event(table = "items")]
        #[expect(dead_code, reason = "every column is decoded, used or not")]
        pub struct Wide {
            id: i64,
            $($number: i64,)*
            $($text: String,)*
        }

        impl Shape for Wide {
            fn columns() -> String {
                let numbers = [$(concat!("id * 7 AS ", stringify!($number))),*];
                let texts = [$(concat!("'item ' || id AS ", stringify!($text))),*];
                format!("{}, {}", numbers.join(", "), texts.join(", "))
            }

            fn id(&self) -> i64 {
                self.id
            }
        }
    };
}

wide! {
    n1 n2 n3 n4 n5 n6 n7 n8 n9 n10 n11 n12 n13 n14 n15 n16 n17 n18 n19 n20 n21 n22 n23 n24 n25
    n26 n27 n28 n29 n30 n31 n32 n33 n34 n35 n36 n37 n38 n39 n40 n41 n42 n43 n44 n45 n46 n47 n48 n49;
    t1 t2 t3 t4 t5 t6 t7 t8 t9 t10 t11 t12 t13 t14 t15 t16 t17 t18 t19 t20 t21 t22 t23 t24 t25
    t26 t27 t28 t29 t30 t31 t32 t33 t34 t35 t36 t37 t38 t39 t40 t41 t42 t43 t44 t45 t46 t47 t48 t49 t50
}
