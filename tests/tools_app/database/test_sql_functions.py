"""Rewriting must not change the result of common SQL expressions on any engine."""

from tests.support.databases import create_user
from tests.tools_app.database.test_gold_queries import find_mismatches

COMMON_EXPRESSIONS = """
n / 2.0; n % 3; -n * 1.5; ROUND(price / 3, 1); ABS(-n); COALESCE(NULL, n); NULLIF(n, 7); LOWER(word)
LENGTH(word); TRIM(word); SUBSTR(word, 2, 3); REPLACE(word, 'a', 'b'); word LIKE '%a!_%' ESCAPE '!'
word NOT LIKE 'a%'; n NOT BETWEEN 1 AND 3; n NOT IN (1, 2); word IS NOT NULL; NOT n > 3 OR n = 7
CASE n WHEN 7 THEN 'a' ELSE 'b' END; CAST(n AS CHAR(3)); CAST(price AS DECIMAL(9, 1)); DATE(seen)
LAG(n, 1) OVER (ORDER BY n DESC); SUM(n) OVER (ORDER BY n ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)
EXISTS (SELECT 1 FROM t u WHERE u.n > t.n); (SELECT COUNT(DISTINCT word) FROM t); LTRIM(word)
"""
EXPRESSIONS_BY_ENGINE = {
    "sqlite": """
STRFTIME('%Y-%m', seen); STRFTIME('%W %j %s %f', seen); DATE(seen, 'start of month', '-1 day')
DATETIME(seen, '+8 hours'); JULIANDAY(seen) - JULIANDAY(day); word || n; IIF(n > 3, 1, 0); IFNULL(n, 0)
INSTR(word, 'a'); MAX(n, 3); MIN(n, 3); CAST(n AS REAL) / 2; CAST(price AS INTEGER); word GLOB 'B*'
(SELECT GROUP_CONCAT(word, '|') FROM t); (SELECT TOTAL(n) FROM t); word = 'BANANA' COLLATE NOCASE
CAST('12.50' AS NUMERIC); JSON_EXTRACT('{"a": [5]}', '$.a[0]'); TYPEOF(n); n IS 7
CAST(n AS TEXT); TIME(seen); CAST(n AS FLOAT) / 2; PRINTF('%.1f', price); FORMAT('%05d', n); n / 5 * 5
(SELECT JSON_GROUP_ARRAY(n) FROM t); JSON_OBJECT('n', n); (CAST(STRFTIME('%m', day) AS INT) + 2) / 3
""",
    "postgres": """
TO_CHAR(seen, 'YYYY-MM'); TO_CHAR(seen, 'Mon DD, YYYY HH24:MI'); TO_CHAR(seen, 'Day'); TO_CHAR(seen, 'IYYY-IW')
TO_CHAR(seen, 'YYYY-"Q"Q'); TO_CHAR(price, 'FM999D00'); TO_CHAR(seen, 'FMMonth'); TO_CHAR(day, 'Dy D')
DATE_TRUNC('week', seen); DATE_TRUNC('month', day)::date; DATE_PART('year', AGE(seen, day)); seen::time
EXTRACT(EPOCH FROM seen - day) / 3600; EXTRACT(DOW FROM day); EXTRACT(ISODOW FROM day); DATE_PART('day', seen)
DATE_PART('month', day) / 7; day + INTERVAL '1 month - 1 day'; day - INTERVAL '1 year 2 days'; day + 7
seen + n * INTERVAL '1 day'; seen + (n || ' days')::interval; day - INTERVAL '6' MONTH; CURRENT_DATE - day
TO_DATE('2026 March', 'YYYY Month'); TO_TIMESTAMP(86400 * n); TO_TIMESTAMP('01.02.2026', 'DD.MM.YYYY')
seen AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo'; MAKE_DATE(2026, n, 1); DATE '2026-01-01' < day
n::float / 2; n::numeric / 3; n::real; price::int; n ^ 2; POWER(n, 2); LOG(100); LN(n); CEIL(price); TRUNC(price, 1)
word ILIKE 'b%'; word ~ '^B.n'; word !~* 'x'; word ILIKE ANY (ARRAY['b%']); n = ANY (ARRAY[7, 2]); word || n
SPLIT_PART(word, 'n', 2); POSITION('n' IN word); LEFT(word, 2); LPAD(word, 9, '0'); INITCAP(word); CONCAT(word, NULL)
REGEXP_REPLACE(word, 'a', 'o', 'g'); SUBSTRING(word FROM 2 FOR 2); GREATEST(n, NULL); n IS DISTINCT FROM 7
(SELECT STRING_AGG(word, ', ' ORDER BY n DESC) FROM t); (SELECT ARRAY_AGG(n ORDER BY n) FROM t); BTRIM(word)
(SELECT PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY n) FROM t); (SELECT COUNT(*) FILTER (WHERE n > 3) FROM t)
(SELECT BOOL_OR(n > 3) FROM t); (SELECT STDDEV(n) FROM t); (SELECT VARIANCE(n) FROM t); '{"a": 5}'::json ->> 'a'
(SELECT COUNT(d) FROM generate_series(DATE '2026-01-01', DATE '2026-03-01', '1 month') AS d)
(SELECT MAX(i) FROM generate_series(1, 3) AS s (i)); (SELECT SUM(x) FROM (VALUES (1), (2)) AS v (x))
(SELECT DISTINCT ON (word) n FROM t ORDER BY word, n LIMIT 1); UNNEST(ARRAY[1, 2])
(SELECT MAX(count) FROM (SELECT COUNT(*) FROM t) AS c); (SELECT n FROM t ORDER BY n FETCH FIRST 1 ROW ONLY)
TIMEZONE('Asia/Tokyo', seen); DATE_BIN('2 hours', seen, day); FORMAT('%s of %s', n, word); (SELECT JSON_AGG(n ORDER BY n) FROM t)
(SELECT SUM(x) FROM UNNEST(ARRAY[1, n]) AS x); (SELECT MAX(u.i) FROM t v, LATERAL UNNEST(ARRAY[v.n]) AS u (i)); JSON_BUILD_OBJECT('n', n)
""",
    "mysql": """
DATE_FORMAT(seen, '%Y-%m-%d %H:%i:%s'); DATE_FORMAT(day, '%b %e %W %u'); YEAR(day); MONTH(day); DAY(day); QUARTER(day)
WEEK(day, 1); WEEKDAY(day); DAYOFWEEK(day); MONTHNAME(day); DAYNAME(day); LAST_DAY(day); HOUR(seen); YEARWEEK(day)
DATE_ADD(day, INTERVAL 1 MONTH); DATE_SUB(seen, INTERVAL n DAY); day - INTERVAL 2 WEEK; DATEDIFF(seen, day)
TIMESTAMPDIFF(HOUR, day, seen); EXTRACT(YEAR_MONTH FROM day); STR_TO_DATE('01.02.2026', '%d.%m.%Y'); CURDATE() > day
IF(n > 3, 'a', 'b'); IFNULL(n, 0); CONCAT(word, n); CONCAT_WS('-', word, n); CHAR_LENGTH(word); LOCATE('n', word)
SUBSTRING_INDEX(word, 'n', 1); LEFT(word, 2); LPAD(n, 3, '0'); word REGEXP '^B'; n DIV 2; n <=> NULL; FORMAT(price, 1)
TRUNCATE(price, 1); CAST(price AS SIGNED); CAST(seen AS DATE); GREATEST(n, 3); NOW() > seen; INSTR(word, 'n'); LOG(n)
(SELECT GROUP_CONCAT(word ORDER BY n SEPARATOR '|') FROM t); (SELECT STDDEV(n) FROM t); (SELECT VARIANCE(n) FROM t)
CONVERT_TZ(seen, '+00:00', '+08:00'); JSON_VALUE('{"a": 5}', '$.a'); (SELECT JSON_ARRAYAGG(n) FROM t); ADDDATE(day, 1)
""",
}


def test_rewriting_preserves_expression_results(company_db):
    company_db.run(
        "CREATE TABLE t (n INT, price DECIMAL(9, 2), word VARCHAR(20), day DATE, seen TIMESTAMP)",
        "INSERT INTO t VALUES (7, 12.55, 'Banana', '2026-02-28', '2026-03-01 15:04:05')",
        "INSERT INTO t VALUES (2, 3.10, ' 华a_ ', '2025-12-31', '2026-01-04 00:00:00')",
        postgres=["SET timezone = 'UTC'"],
        mysql=["SET div_precision_increment = 10, time_zone = '+00:00'"],
    )
    company_db.register_source(allowed_role="reader")
    expressions = (
        (COMMON_EXPRESSIONS + EXPRESSIONS_BY_ENGINE[company_db.engine])
        .replace("\n", ";")
        .split(";")
    )
    queries = [f"SELECT {expression} FROM t" for expression in expressions if expression]
    assert "\n".join(find_mismatches(company_db, "company", create_user("reader"), queries)) == ""
