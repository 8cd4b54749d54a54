"""The syntax, functions and types allowed in raw SQL. None can read a table, file or setting."""

from sqlglot import exp

# Names of sqlglot node classes. One class covers a function's names in every dialect.
SYNTAX = """
    Select Union Intersect Except Subquery With CTE From Join Lateral Table TableAlias Values
    Where Group Having Order Ordered Limit Offset Fetch LimitOptions Distinct Rollup Cube
    GroupingSets Window WindowSpec Filter WithinGroup Alias Column Identifier Star Literal Null
    Boolean Paren Tuple Var Interval DataType DataTypeParam Case If Cast Exists Any All In Between
    And Or Not Is EQ NEQ GT GTE LT LTE NullSafeEQ NullSafeNEQ Like ILike Glob SimilarTo Escape
    Add Sub Mul Div IntDiv Mod Neg DPipe BitwiseAnd BitwiseOr AtTimeZone Collate Array Bracket
    JSONPath JSONPathRoot JSONPathKey JSONPathSubscript Unnest ArrayContainsAll ArrayOverlaps
"""
FUNCTIONS = """
    Count Sum Avg Min Max Stddev StddevPop StddevSamp Variance VariancePop Corr CovarPop CovarSamp
    Median Mode PercentileCont PercentileDisc GroupConcat ArrayAgg LogicalAnd LogicalOr Grouping
    RowNumber Rank DenseRank PercentRank CumeDist Ntile Lag Lead FirstValue LastValue NthValue
    Coalesce Nullif Greatest Least
    Abs Ceil Floor Round Trunc Sign Sqrt Pow Exp Ln Log Pi Sin Cos Tan Asin Acos Atan Atan2 Radians
    Degrees Rand WidthBucket
    Lower Upper Initcap Length Trim Substring SubstringIndex Left Right Concat ConcatWs Replace
    StrPosition SplitPart Reverse Pad StartsWith RegexpLike RegexpILike RegexpReplace RegexpExtract
    StringToArray ArrayToString ArraySize NumberToStr ToNumber Ascii Unicode Translate
    CurrentDate CurrentTime CurrentTimestamp Localtimestamp Date Time Datetime Timestamp DateTrunc
    TimestampTrunc Extract Year Quarter Month Week WeekOfYear Day DayOfMonth DayOfWeek DayOfYear
    Dayname Hour Minute Second LastDay DateAdd DateSub DateDiff TimestampAdd TimestampDiff
    TimeToStr ToChar StrToDate StrToTime TsOrDsToDate TsOrDsToTimestamp UnixToTime DateFromParts
    TimestampFromParts MakeInterval JustifyDays JustifyHours JustifyInterval Overlaps
    GenerateSeries ExplodingGenerateSeries Explode RegexpInstr Typeof
    JSONExtract JSONExtractScalar JSONBExtract JSONBExtractScalar JSONArrayAgg ArrayPosition
    Chr MD5 Cbrt UtcTimestamp UtcDate
"""
# By dialect, the functions that are passed on by name: sqlglot has no class for them, or its class
# changes their arguments.
NATIVE_FUNCTIONS = {
    "sqlite": """
        date time datetime julianday unixepoch strftime timediff total printf format json_array
        json_object json_array_length json_group_object json_valid
    """,
    "postgres": """
        age make_date cardinality every timezone date_bin format isfinite to_json to_jsonb jsonb_agg
        json_object_agg jsonb_object_agg json_build_object jsonb_build_object json_build_array
        json_array_length jsonb_array_length jsonb_array_elements jsonb_array_elements_text
        json_array_elements json_array_elements_text regexp_split_to_array
    """,
    "mysql": """
        now sysdate weekday yearweek unix_timestamp timestampadd to_days field find_in_set
        convert_tz adddate subdate makedate timediff time_to_sec sec_to_time period_diff json_value
        json_arrayagg json_objectagg json_object json_array json_unquote json_length json_contains
    """,
}
NATIVE_AGGREGATES = """
    total every json_group_object jsonb_agg json_object_agg jsonb_object_agg json_arrayagg
    json_objectagg
"""
TYPES = """
    BOOLEAN TINYINT SMALLINT INT BIGINT UBIGINT DECIMAL FLOAT DOUBLE CHAR NCHAR VARCHAR NVARCHAR
    TEXT DATE TIME DATETIME TIMESTAMP TIMESTAMPTZ INTERVAL UUID JSON JSONB
"""

NODE_CLASSES = frozenset(getattr(exp, name) for name in (SYNTAX + FUNCTIONS).split())
FUNCTION_NAMES = {dialect: frozenset(names.split()) for dialect, names in NATIVE_FUNCTIONS.items()}
AGGREGATE_NAMES = frozenset(NATIVE_AGGREGATES.split())
TYPE_NAMES = frozenset(TYPES.split())
