package schema

import "strings"

// builtInImport returns a file that serializers take for granted, and so never register. The compiler has google/protobuf.
func builtInImport(path string) (text string, known bool) {
	const confluent, google = `syntax = "proto3"; package confluent`, `syntax = "proto3"; package google.type; `
	switch path {
	case "confluent/meta.proto":
		return confluent + `; import "google/protobuf/descriptor.proto";
			message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
			message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
			extend google.protobuf.FileOptions { Meta file_meta = 1088; }
			extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
			extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
			extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
			extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }`, true
	case "confluent/type/decimal.proto":
		return confluent + `.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`, true
	case "confluent/types/decimal.proto":
		return confluent + `.type; import public "confluent/type/decimal.proto";`, true
	case "confluent/type/variant.proto":
		return confluent + `.type; message Variant { bytes metadata = 1; bytes value = 2; }`, true
	}
	name, isGoogle := strings.CutPrefix(path, "google/type/")
	text = googleType(strings.TrimSuffix(name, ".proto"))
	return google + text, isGoogle && text != ""
}

func googleType(file string) string {
	switch file {
	case "calendar_period":
		return `enum CalendarPeriod { CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2; FORTNIGHT = 3; MONTH = 4; QUARTER = 5; HALF = 6; YEAR = 7; }`
	case "color":
		return `import "google/protobuf/wrappers.proto"; message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }`
	case "date":
		return `message Date { int32 year = 1; int32 month = 2; int32 day = 3; }`
	case "datetime":
		return `import "google/protobuf/duration.proto"; message TimeZone { string id = 1; string version = 2; }
			message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
				oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }`
	case "dayofweek":
		return `enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }`
	case "decimal":
		return `message Decimal { string value = 1; }`
	case "expr":
		return `message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }`
	case "fraction":
		return `message Fraction { int64 numerator = 1; int64 denominator = 2; }`
	case "interval":
		return `import "google/protobuf/timestamp.proto"; message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }`
	case "latlng":
		return `message LatLng { double latitude = 1; double longitude = 2; }`
	case "localized_text":
		return `message LocalizedText { string text = 1; string language_code = 2; }`
	case "money":
		return `message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }`
	case "month":
		return `enum Month { MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5; JUNE = 6; JULY = 7; AUGUST = 8;
			SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12; }`
	case "phone_number":
		return `message PhoneNumber { message ShortCode { string region_code = 1; string number = 2; }
			oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3; }`
	case "postal_address":
		return `message PostalAddress { int32 revision = 1; string region_code = 2; string language_code = 3; string postal_code = 4; string sorting_code = 5;
			string administrative_area = 6; string locality = 7; string sublocality = 8; repeated string address_lines = 9; repeated string recipients = 10;
			string organization = 11; }`
	case "quaternion":
		return `message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }`
	case "timeofday":
		return `message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }`
	}
	return ""
}
